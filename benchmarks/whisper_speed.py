"""Races stapes against faster-whisper and transcribe.cpp on one English recording. Needs Unix.

    python benchmarks/whisper_speed.py AUDIO [--model whisper-base] [--threads 2] [--rounds 9]

Each engine runs in a process of its own. They take turns, so that a change in the machine's load
falls on all alike, and the medians are reported. Exits with 1 if a target is missed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import peers
from racing import race, whole_processes
from targets import Targets

MIN_RATIOS = {"whisper-base": 4, "whisper-large-v3-turbo": 3}  # greedy, against faster-whisper

# CTranslate2 multiplies through MKL or oneDNN, each of which chooses its own instructions.
AVX2_ONLY = {
    "STAPES_ISA": "avx2",
    "CT2_FORCE_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


def measure(args, scratch):
    cli = [sys.executable, "-m", "stapes"]
    gguf = subprocess.check_output([*cli, "download", args.model], text=True).strip()
    ct2 = str(peers.convert_for_faster_whisper(args.model, scratch))
    models = {"stapes": args.model, "faster-whisper": ct2, "transcribe.cpp": gguf}
    every = {
        engine: [sys.executable, peers.__file__, "whisper", engine, model, args.threads, args.audio]
        for engine, model in models.items()
    }
    pair = {engine: every[engine] for engine in ("stapes", "faster-whisper")}
    if args.greedy_only:
        return {"Greedy (s)": race(pair, 1, args.rounds)}
    rows = {"Greedy (s)": race(every, 1, args.rounds), "Beam 5 (s)": race(pair, 5, args.rounds)}
    if os.uname().machine == "x86_64":
        rows["Greedy, AVX2 forced (s)"] = race(pair, 1, args.rounds, AVX2_ONLY)
        rows["Beam 5, AVX2 forced (s)"] = race(pair, 5, args.rounds, AVX2_ONLY)
    every["stapes"] = [*cli, args.audio, "-m", args.model, "-l", "en", "--threads", args.threads]
    rows["Whole process (s)"], rows["Peak memory (MiB)"] = whole_processes(every, args.rounds)
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("audio")
    parser.add_argument("--model", default="whisper-base")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--greedy-only", action="store_true", help="and only faster-whisper")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = measure(args, Path(scratch))

    print("| | stapes Q8_0 | faster-whisper int8 | transcribe.cpp Q8_0 |\n|---|---:|---:|---:|")
    targets = Targets()
    for name, row in rows.items():
        cells = (f"{row[engine]:.3g}" if engine in row else "" for engine in peers.LOADERS)
        print(f"| {name} | {' | '.join(cells)} |")
        share, label = row["stapes"] / row["faster-whisper"], name.partition(" (")[0]
        if most := {"Whole process": 0.6, "Peak memory": 0.75}.get(label):
            targets.at_most(f"{label}, share of faster-whisper's", share, most)
        else:
            least = MIN_RATIOS.get(args.model, 2) if label == "Greedy" else 2
            targets.at_least(f"{label}, times as fast", 1 / share, 1 if "AVX2" in label else least)
    sys.exit(targets.report())


if __name__ == "__main__":
    main()
