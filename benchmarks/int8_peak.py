"""Sets the int8 products of Parakeet's encoder against each instruction set's own peak.

    python benchmarks/int8_peak.py AUDIO.wav [--isas avx2 ...] [--threads 2] [--rounds 7]

The peak is a loop of nothing but a tile's multiplications. It takes turns with the model, and both
figures are the best round's. A layer's time includes quantising its input, and its activation and
residual. Exits with 1 if a target is missed.
"""

import argparse
import os
import sys

from peers import read_wav
from targets import Targets

from stapes.api import load_on
from stapes.engine.cpu import CpuExecutor
from stapes.engine.native import supported_isas
from stapes.engine.profile import Profile
from stapes.engine.roofline import measure_int8_peak


def measure(executor, samples, rounds):
    """Multiply-accumulates a second: of the linear layers, and at the peak."""
    model, rates, peaks = load_on(executor, "parakeet"), [], []
    for _ in range(rounds):
        executor.profile = Profile()
        model.embed(samples)
        work = executor.profile.totals()["encoder", "linear", "int8"]
        rates.append(work.macs / work.seconds)
        peaks.append(measure_int8_peak(executor))
    return max(rates), max(peaks)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("audio")
    parser.add_argument("--isas", nargs="+", default=supported_isas()[:-1])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    args, targets = parser.parse_args(), Targets()
    os.environ["STAPES_KEEP_PACKED"] = "0"  # or the cache would gain a copy for each set
    print("| Kernels | GMAC/s | Peak | Share |\n|---|---:|---:|---:|")
    for isa in args.isas:
        rate, peak = measure(CpuExecutor(args.threads, isa), read_wav(args.audio), args.rounds)
        print(f"| {isa} | {rate / 1e9:.0f} | {peak / 1e9:.0f} | {rate / peak:.0%} |", flush=True)
        if isa == "avx2":
            targets.at_least("AVX2, % of its peak", 100 * rate / peak, 70)
    sys.exit(targets.report())


if __name__ == "__main__":
    main()
