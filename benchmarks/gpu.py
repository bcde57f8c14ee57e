"""The GPU beside the CPU, on a full-size Nemotron with random weights. It needs no network.

    python benchmarks/gpu.py [--device 0] [--quant Q8_0] [--seconds 60] [--rounds 5]

It writes its own stand-in, unless `--model` names a file. Exits with 1 if a target is missed.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
from targets import Targets

import stapes
from stapes.audio.source import read_all
from stapes.engine.profile import Profile
from stapes.evaluate.bench import SAMPLE, stream_whole


def stand_in(folder, preset):
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support.nemotron_stand_in import make_weights, write_gguf

    return write_gguf(Path(folder, "stand-in.gguf"), make_weights("full"), preset, "full")


def timed(work, rounds):
    """The median of all rounds but the first, which compiles the shaders."""
    seconds = []
    for _ in range(1 + rounds):
        began = perf_counter()
        work()
        seconds.append(perf_counter() - began)
    return median(seconds[1:])


def measure(model, samples, rounds):
    """Times real time offline and streamed, and the share of the offline time in each stage."""
    offline, live = timed(lambda: model.transcribe(samples), rounds), samples[: 5 * 16000]
    streamed = timed(lambda: stream_whole(model.stream(1), live), rounds)
    model.executor.profile, shares = (profile := Profile()), {}
    model.transcribe(samples)
    for (stage, _, _), work in profile.totals().items():
        shares[stage] = shares.get(stage, 0) + work.seconds / offline
    return len(samples) / 16000 / offline, len(live) / 16000 / streamed, shares


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model")
    parser.add_argument("--quant", default="Q8_0")
    parser.add_argument("--device", type=int)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--rounds", type=int, default=5)
    args, targets = parser.parse_args(), Targets()
    samples = np.resize(read_all(SAMPLE), round(16000 * args.seconds))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["STAPES_CACHE"] = folder
        path = args.model or stand_in(folder, args.quant)
        backends = ("cpu", "gpu" if args.device is None else f"gpu:{args.device}")
        models, loads = [], []
        for backend in backends:
            stapes.load(path, backend=backend)  # the CPU packs its weights the first time
            began = perf_counter()
            models.append(stapes.load(path, backend=backend))
            models[-1].transcribe(samples[: 5 * 16000])
            loads.append(perf_counter() - began)
        print(f"The back end auto takes {stapes.load(path).executor.name}.\n")
    print("| Back end | Loading and a first 5 s | Offline | Streamed, R = 1 | Offline, by stage |")
    print("|---|---:|---:|---:|---|")
    for model, load in zip(models, loads, strict=True):
        offline, streamed, shares = measure(model, samples, args.rounds)
        stages = ", ".join(f"{stage} {share:.0%}" for stage, share in shares.items())
        name = f"{model.executor.name}, {model.executor.threads} threads"
        print(
            f"| {name} | {load:.2f} s | {offline:.1f}x | {streamed:.1f}x | {stages} |", flush=True
        )
    on_cpu, on_gpu = (model.embed(samples[: 5 * 16000]) for model in models)
    error = np.linalg.norm(on_gpu - on_cpu) / np.linalg.norm(on_cpu)
    targets.at_most("Difference of the encoders' outputs, relative", error, 0.05)
    if models[1].executor.adapter.is_hardware:
        targets.at_least("Offline, times real time (set for an H100)", offline, 300)
    else:
        print("\nThis device is software, so its times say nothing of a GPU.")
    sys.exit(targets.report())


if __name__ == "__main__":
    main()
