"""What voice activity costs in words, long recordings beside faster-whisper, and flat memory.

    python benchmarks/recordings.py vad MANIFEST...
    python benchmarks/recordings.py chapters MANIFEST
    python benchmarks/recordings.py hours AUDIO [--model MODEL]

`chapters` takes the recordings of over 30 s. `hours` repeats a recording of under a minute once a
minute, and needs Linux and ffmpeg. Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from accuracy import load_faster_whisper, read_clips, word_error_rate
from targets import Targets

import stapes


def vad(args, targets):
    model = stapes.load(args.model)
    print("| | Voice activity off | On |\n|---|---:|---:|")
    for manifest in args.inputs:
        clips, name = read_clips(manifest), manifest.parent.name
        off, on = (
            word_error_rate(
                clips, [model.transcribe(c["samples"], c["language"], vad=vad).text for c in clips]
            )
            for vad in (False, True)
        )
        print(f"| {name} | {off:.2f}% | {on:.2f}% |", flush=True)
        targets.at_most(f"{name}, points that it adds", on - off, 0.2)


def chapters(args, targets):
    from faster_whisper import BatchedInferencePipeline

    clips = [clip for clip in read_clips(*args.inputs) if clip["duration"] > 30]
    model, peer = stapes.load(args.model), load_faster_whisper(args.model)
    batched = BatchedInferencePipeline(peer)

    def joined(result):
        return "".join(segment.text for segment in result[0])

    engines = {
        "stapes, greedy": lambda x: model.transcribe(x, "en").text,
        "stapes, 5 beams": lambda x: model.transcribe(x, "en", beam_size=5).text,
        "faster-whisper batched, greedy": lambda x: joined(
            batched.transcribe(x, "en", beam_size=1)
        ),
        "faster-whisper batched, 5 beams": lambda x: joined(batched.transcribe(x, "en")),
    }
    print("| | Word error rate | Seconds |\n|---|---:|---:|")
    rows = {}
    for name, transcribe in engines.items():
        transcribe(clips[0]["samples"][:48000])
        began, texts = perf_counter(), [transcribe(clip["samples"]) for clip in clips]
        rows[name] = seconds, rate = perf_counter() - began, word_error_rate(clips, texts)
        print(f"| {name} | {rate:.2f}% | {seconds:.1f} |", flush=True)
    for search in ("greedy", "5 beams"):
        ours, theirs = rows[f"stapes, {search}"], rows[f"faster-whisper batched, {search}"]
        targets.at_least(f"Times as fast, {search}", theirs[0] / ours[0], 2.5)
        targets.at_most(f"Points worse, {search}", ours[1] - theirs[1], 0)


def hours(args, targets):
    print("| Minutes | Seconds | Peak memory (MiB) | Drift (ms) |\n|---:|---:|---:|---:|")
    rows = []
    for minutes in (18, 180):
        with tempfile.TemporaryDirectory() as scratch:
            mp3, loop = f"{scratch}/long.mp3", f"apad=whole_dur=60,aloop={minutes - 1}:{60 * 22050}"
            filters = ["-af", f"aresample=22050,{loop}", "-compression_level", "9"]
            subprocess.run(["ffmpeg", "-v", "error", "-i", *args.inputs, *filters, mp3], check=True)
            command = [sys.executable, "-m", "stapes", mp3, "-m", args.model, "--format", "json"]
            began, process = perf_counter(), subprocess.Popen(command, stdout=subprocess.PIPE)
            starts = [segment["start"] for segment in json.load(process.stdout)["segments"]]
            mib, seconds = os.wait4(process.pid, 0)[2].ru_maxrss / 1024, perf_counter() - began
        # When the first words of each minute come, for nine minutes at either end.
        onsets = [min(t for t in starts if t > 60 * m - 5) - 60 * m for m in range(minutes)]
        drift = 1000 * abs(sorted(onsets[-9:])[4] - sorted(onsets[:9])[4])
        print(f"| {minutes} | {seconds:.1f} | {mib:.0f} | {drift:.0f} |", flush=True)
        rows.append((seconds, mib))
    targets.at_most("Time, long over short", rows[1][0] / rows[0][0], 11)
    targets.at_most("Memory, long over short", rows[1][1] / rows[0][1], 1.1)
    targets.at_most("Drift, ms", drift, 100)


def main():
    parts = {part.__name__: part for part in (vad, chapters, hours)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("inputs", nargs="+", type=Path)
    parser.add_argument("--model", default="whisper-base")
    args, targets = parser.parse_args(), Targets()
    parts[args.part](args, targets)
    sys.exit(targets.report())


if __name__ == "__main__":
    main()
