"""Races the default model against ONNX Runtime and transcribe.cpp on Parakeet. Needs Linux.

    python benchmarks/parakeet_speed.py AUDIO.wav... --onnx FOLDER [--rounds 5]

FOLDER holds Parakeet TDT v3 in int8, for onnx-asr. transcribe.cpp runs our own Q8_0 file. Only
stapes also finds the speech and names the language. On a CPU with AMX it also runs without.
Exits with 1 if a target is missed.
"""

import argparse
import sys
from pathlib import Path

import peers
from racing import race, whole_processes
from targets import Targets

from stapes.engine.native import supported_isas
from stapes.registry.store import fetch

MIN_RATIOS = {"ONNX Runtime": 2, "transcribe.cpp": 4}
MAX_MIB = 900


def serving(engine, model, args, audio):
    return [sys.executable, peers.__file__, "parakeet", engine, str(model), args.threads, audio]


def show(label, row):
    print(f"{label}:", ", ".join(f"{name} {x:.4g}" for name, x in row.items()), flush=True)


def measure(audio, args, targets):
    models = {"stapes": "auto", "ONNX Runtime": args.onnx, "transcribe.cpp": fetch("parakeet")}
    commands = {engine: serving(engine, model, args, audio) for engine, model in models.items()}
    others = {"Q4_K_M": serving("stapes", fetch("parakeet", "Q4_K_M"), args, audio)}
    others["Q8_0"] = serving("stapes", "parakeet", args, audio)
    if supported_isas()[0] == "amx":
        others["without AMX"] = ["env", "STAPES_ISA=avx512vnni", *commands["stapes"]]
    name = f"{len(peers.read_wav(audio)) / 16000:.0f} s"

    show(f"{name}, one call (s)", seconds := race(commands | others, "offline", args.rounds))
    for engine, least in MIN_RATIOS.items():
        ratio = seconds[engine] / seconds["stapes"]
        targets.at_least(f"{name}, times as fast as {engine}", ratio, least)
    targets.at_most(f"{name}, Q4_K_M's time over Q8_0's", seconds["Q4_K_M"] / seconds["Q8_0"], 1)

    commands["stapes"] = [sys.executable, "-m", "stapes", audio, "--threads", args.threads]
    seconds, memory = whole_processes(commands, 3, "offline")
    show(f"{name}, the whole process (s)", seconds)
    show(f"{name}, peak memory (MiB)", {engine: round(mib) for engine, mib in memory.items()})
    targets.at_most(f"{name}, peak memory, MiB", memory["stapes"], MAX_MIB)
    ratio = min(seconds[engine] for engine in MIN_RATIOS) / seconds["stapes"]
    targets.at_least(f"{name}, the whole process, times as fast as either", ratio, 2.5)


def measure_loading(args, targets):
    engines, file = ("stapes", "transcribe.cpp"), fetch("parakeet")
    commands = {engine: serving(engine, file, args, args.audio[0]) for engine in engines}
    show("Loading again (s)", seconds := race(commands, "load", args.rounds))
    share = seconds["stapes"] / seconds["transcribe.cpp"]
    targets.at_most("Loading again, share of transcribe.cpp's", share, 0.25)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("audio", nargs="+", type=lambda name: str(Path(name).resolve()))
    parser.add_argument("--onnx", required=True)
    parser.add_argument("--threads", default="2")
    parser.add_argument("--rounds", type=int, default=5)
    args, targets = parser.parse_args(), Targets()
    measure_loading(args, targets)
    for audio in args.audio:
        measure(audio, args, targets)
    sys.exit(targets.report())


if __name__ == "__main__":
    main()
