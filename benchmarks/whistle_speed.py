"""Sets Whistle's speed against this machine's int8 peak, measured in the same run. Needs Unix.

    python benchmarks/whistle_speed.py AUDIO.wav MODEL.cact [--threads 2] [--rounds 31]

The counts of multiply-accumulates are those of the published size. Random weights will do, since
each search runs for a fixed number of steps. Exits with 1 if a target is missed.
"""

import argparse
import sys
import tempfile
import wave
from statistics import median
from time import perf_counter

import numpy as np
from limits import vector_limits
from peers import read_wav
from racing import whole_processes
from targets import Targets

import stapes
from stapes.audio import SAMPLE_RATE
from stapes.engine.batcher import Batcher
from stapes.engine.sequences import Sequences
from stapes.registry.loading import load_file

STEPS, BEAMS, STEP_MACS = 30, 5, 98e6


def first_token_macs(seconds):
    """Attention's share is 8 layers of 8 heads, with keys of 48 and values of 64."""
    frames, attention = 12.5 * seconds, 8 * 8 * (48 + 64)
    return (2.64e9 - attention * 125**2) * seconds / 10 + attention * frames**2


def one_run(recognizer, samples):
    """Seconds to the first token, and for each step of the search after it."""
    began, model = perf_counter(), recognizer.network
    decoder = Sequences(model.max_tokens, model.cross_kv(model.encode(model.features(samples))))
    prompt, finish = model.prompt("en", False), Batcher(model.step).finish
    logits = finish(decoder.extend(prompt))[-1:]
    first = perf_counter()
    finish(recognizer.search(decoder, logits, BEAMS, lambda x: len(x) > STEPS))
    return first - began, (perf_counter() - first) / (decoder.length - 2)


def whole_process(args, samples, targets):
    with tempfile.NamedTemporaryFile(suffix=".wav") as short:
        with wave.open(short.name, "wb") as file:
            file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            file.writeframes((samples[: 3 * SAMPLE_RATE] * 32767).astype("<i2").tobytes())
        model = stapes.load(args.model, threads=args.threads)
        inference = median(
            sum(model.transcribe(short.name).timings.to_dict().values()) / 1000 for _ in range(5)
        )
        options = [short.name, "-m", args.model, "--threads", str(args.threads)]
        commands = {
            "stapes": [sys.executable, "-m", "stapes", *options],
            "imports": [sys.executable, "-c", "import numpy, av"],
        }
        seconds, mib = whole_processes(commands, 9)
    print(
        f"\nWhole process on 3 s: {1000 * seconds['stapes']:.0f} ms, of which inference "
        f"{1000 * inference:.0f}. Importing NumPy and PyAV: {1000 * seconds['imports']:.0f} ms."
    )
    targets.at_most("Whole process, MB", mib["stapes"] * 2**20 / 1e6, 100)
    overhead = (seconds["stapes"] - inference) / seconds["imports"]
    targets.at_most("Whole process less inference, over the imports", overhead, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("audio")
    parser.add_argument("model")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=31)
    args, targets = parser.parse_args(), Targets()
    samples = read_wav(args.audio)
    whole_process(args, samples, targets)  # first, since a child's peak starts at its parent's

    model = stapes.load(args.model, threads=args.threads)
    recognizer = load_file(model.path, model.executor).pipeline.recognizer
    clips = {seconds: np.resize(samples, seconds * SAMPLE_RATE) for seconds in (5, 10, 30)}
    runs = [[one_run(recognizer, clip) for clip in clips.values()] for _ in range(args.rounds)]
    medians = dict(zip(clips, np.median(runs, 0), strict=True))
    peak = vector_limits(args.threads).int8_macs_per_second

    print(f"\nThe int8 peak is {peak / 1e9:.0f} GMAC/s.\n")
    print("| Audio (s) | First token (ms) | Steps a second |\n|---:|---:|---:|")
    for seconds, (first, step) in medians.items():
        print(f"| {seconds} | {1000 * first:.1f} | {1 / step:.0f} |")
    first, step = medians[10]
    targets.at_least("First token, % of the peak", 100 * first_token_macs(10) / first / peak, 40)
    targets.at_least("A step of 5 beams, % of the peak", 100 * STEP_MACS / step / peak, 25)
    growth = round(first_token_macs(30) / first_token_macs(5), 2)
    targets.at_most("First token, 30 s over 5 s", medians[30][0] / medians[5][0], growth)
    sys.exit(targets.report())


if __name__ == "__main__":
    main()
