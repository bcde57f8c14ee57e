"""Measures the memory of `stapes batch` with one worker and with four. Needs Linux.

    python benchmarks/workers.py MANIFEST [--model auto]

The figure is the peak of the workers' proportional set size (PSS), in which a page that several
share counts once. The command's own process is counted apart. Exits with 1 if a target is missed.
"""

import argparse
import subprocess
import sys
import time
from contextlib import suppress

import psutil
from targets import Targets


def peak_mib(args, workers):
    """Of the workers, and of them together with the command."""
    command = [sys.executable, "-m", "stapes", "batch", args.manifest, "-m", args.model]
    command += ["--workers", str(workers), "--threads", "1"]
    process, peaks = psutil.Popen(command, stdout=subprocess.DEVNULL), [0, 0]
    while process.poll() is None:
        with suppress(psutil.Error):
            own = sum(child.memory_full_info().pss for child in process.children(recursive=True))
            peaks = [*map(max, peaks, [own, own + process.memory_full_info().pss])]
        time.sleep(0.2)
    if process.returncode:
        sys.exit(f"The batch failed. To see why, run: {' '.join(command)}")
    return [peak / 2**20 for peak in peaks]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("manifest")
    parser.add_argument("--model", default="auto")
    args, targets = parser.parse_args(), Targets()
    peak_mib(args, 1)  # which packs the weights, if that has not been done
    peaks = {workers: peak_mib(args, workers) for workers in (1, 4)}
    print("| Workers | Their memory (MiB) | With the command's |\n|---:|---:|---:|")
    for workers, (own, whole) in peaks.items():
        print(f"| {workers} | {own:.0f} | {whole:.0f} |")
    targets.at_most("Four workers' memory, over one's", peaks[4][0] / peaks[1][0], 1.8)
    sys.exit(targets.report())


if __name__ == "__main__":
    main()
