"""Races stapes against transcribe.cpp on Nemotron files, offline and streaming. Needs Linux.

    python benchmarks/nemotron_speed.py AUDIO.wav MODEL.gguf... [--rounds 5] [--stream-minutes 60]

A model's name must end in its preset. tests/support/nemotron_stand_in.py writes files of the
published size and token rate. Exits with 1 if a target is missed.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import peers
from racing import race, whole_processes
from targets import Targets

MODES = {"offline": "offline", "R = 13": 13, "R = 6": 6, "R = 1": 1, "R = 0": 0}
MAX_MB_OVER_THE_FILE = 200

# Prints the peak of resident memory, in KiB, after one minute and at the end.
LONG_STREAM = """
import itertools, resource, sys, peers, stapes
audio, model, threads, minutes = sys.argv[1:]
stream = stapes.load(model, threads=int(threads)).stream()
feeds = itertools.cycle(list(peers.feeds(audio))[:-1])
for length in (1, int(minutes) - 1):
    for samples in itertools.islice(feeds, 750 * length):
        stream.feed(samples)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""

# Prints the bytes of weights that a frame reads, and the bytes a second that the memory can give.
READING = """
import sys, numpy, stapes
from stapes.engine import profile, roofline
model = stapes.load(sys.argv[1], threads=int(sys.argv[2]), backend="cpu")
model.executor.profile = profile.Profile()
model.embed(numpy.zeros(1280, "f4"))
size = model.executor.profile.totals()["encoder", "linear", "int8"].bytes_read
print(size, roofline.measure_limits(model.executor).bytes_per_second)
"""


def measure(model, args, targets):
    preset, file_mb = model.stem.rpartition("-")[2], model.stat().st_size / 1e6
    arguments = [str(model), args.threads, args.audio]
    commands = {
        engine: [sys.executable, peers.__file__, "nemotron", engine, *arguments]
        for engine in peers.NEMOTRON_LOADERS
    }

    def show(name, row):
        ours, theirs = row.values()
        print(f"| {preset}, {name} | {ours:.4g} | {theirs:.4g} | {theirs / ours:.1f} |", flush=True)
        return theirs / ours

    for name, request in MODES.items():
        ratio = show(f"{name} (s)", seconds := race(commands, request, args.rounds))
        least = {"offline": 2.5 if preset == "Q4_K_M" else 3, 0: 3.3}.get(request, 3)
        if request == 0:  # each frame reads all the weights, so either of two targets will do
            frames = len(peers.read_wav(args.audio)) / 1280
            output = subprocess.check_output([sys.executable, "-c", READING, model, args.threads])
            size, limit = map(float, output.split())
            share = frames * size / seconds["stapes"] / limit
            print(f"That is {share:.0%} of the memory's {limit / 1e9:.1f} GB/s.")
            if ratio < least:
                targets.at_least(f"{preset}, {name}, % of the memory's rate", 100 * share, 85)
                continue
        targets.at_least(f"{preset}, {name}, times as fast", ratio, least)
    ratio = show("load (s)", race(commands, "load", args.rounds))
    targets.at_most(f"{preset}, load, share of transcribe.cpp's", 1 / ratio, 0.25)
    commands["stapes"] = [sys.executable, "-m", "stapes", args.audio, "-m", str(model)]
    show("peak memory (MiB)", peak := whole_processes(commands, 1, "offline")[1])
    extra = {"offline": peak["stapes"] * 2**20 / 1e6 - file_mb}
    if args.stream_minutes:
        command = [sys.executable, "-c", LONG_STREAM, args.audio, model, args.threads]
        peaks = subprocess.check_output([*command, args.stream_minutes], cwd=Path(__file__).parent)
        for minutes, kib in zip(("1", args.stream_minutes), peaks.split(), strict=True):
            extra[f"after {minutes} min of streaming"] = int(kib) * 1024 / 1e6 - file_mb
    for name, mb in extra.items():
        targets.at_most(f"{preset}, MB over the file, {name}", mb, MAX_MB_OVER_THE_FILE)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("audio", type=lambda name: str(Path(name).resolve()))
    parser.add_argument("models", nargs="+", type=lambda name: Path(name).resolve())
    parser.add_argument("--threads", default="2")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--stream-minutes")
    args, targets = parser.parse_args(), Targets()
    print("| | stapes | transcribe.cpp | Ratio |\n|---|---:|---:|---:|")
    for model in args.models:
        measure(model, args, targets)
    sys.exit(targets.report())


if __name__ == "__main__":
    main()
