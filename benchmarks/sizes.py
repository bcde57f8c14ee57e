"""Whisper tiny, base and small on speech sets, and their speed and error rate beside the peers.

    python benchmarks/sizes.py table MANIFEST... [--limit N]
    python benchmarks/sizes.py plot MANIFEST [--limit N] [--picture speed-accuracy.svg]

Search is greedy and the language is given. `--limit` takes that many clips, evenly spread. The plot
wants English clips of up to 30 s, and the engines take turns on each.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import peers

import stapes
from stapes.audio.source import read_all
from stapes.evaluate.accuracy import read_set
from stapes.evaluate.scoring import error_rate, interval, score

SIZES = ("tiny", "base", "small")
COLOURS = {"stapes": "#0b6bcb", "faster-whisper": "#c2570c", "transcribe.cpp": "#6b6b6b"}


def table(args):
    print(f"| Set | Clips | {' | '.join(SIZES)} |\n|---|---:|{'---:|' * len(SIZES)}")
    for manifest in args.manifests:
        cells = []
        for size in SIZES:
            command = [sys.executable, "-m", "stapes", "eval", manifest, "-m", f"whisper-{size}"]
            command += ["--format", "json", *(["--limit", str(args.limit)] if args.limit else [])]
            result = json.loads(subprocess.check_output(command))
            if result["wer"] is not None:
                errors = "{:.1f}% ({:.1f} to {:.1f})".format(result["wer"], *result["interval"])
            elif any(clip.text is not None for clip in read_set(manifest)):
                errors = f"{result['insertions']} words"
            else:
                errors = "no reference"
            cells.append(f"{errors}, {result['times_real_time']:.1f}x")
        row = f"{manifest.parent.name} | {result['utterances']} | {' | '.join(cells)}"
        print(f"| {row} |", flush=True)


def race(size, clips):
    """Each engine's (times real time, scores)."""
    name = f"whisper-{size}"
    model = stapes.load(name)
    duration = sum(len(read_all(clip.file)) for clip in clips) / 16000
    with tempfile.TemporaryDirectory() as scratch:
        files = [model.path, peers.convert_for_faster_whisper(name, Path(scratch)), model.path]
        engines = {
            engine: load(str(file), model.executor.threads)
            for (engine, load), file in zip(peers.LOADERS.items(), files, strict=True)
        }
    seconds, scores = dict.fromkeys(engines, 0), {engine: [] for engine in engines}
    for clip in clips:
        for engine, transcribe in engines.items():
            time.sleep(0.05)  # lets the last engine's threads stop spinning
            began, text = time.perf_counter(), transcribe(clip.file, 1)
            seconds[engine] += time.perf_counter() - began
            scores[engine].append(score(clip.text, text, "en"))
    return {engine: (duration / seconds[engine], scores[engine]) for engine in engines}


def plot(args):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    clips, results = read_set(*args.manifests, args.limit), {}
    print(f"| | {' | '.join(COLOURS)} |\n|---|{'---:|' * len(COLOURS)}")
    for size in SIZES:
        results[size] = race(size, clips)
        cells = (
            "{:.1f}% ({:.1f} to {:.1f}), {:.1f}x".format(error_rate(x), *interval(x), speed)
            for speed, x in results[size].values()
        )
        print(f"| {size} | {' | '.join(cells)} |", flush=True)

    axes = Figure((6.4, 3.8), layout="constrained").subplots()
    for engine, colour in COLOURS.items():
        points = [(row[engine][0], error_rate(row[engine][1])) for row in results.values()]
        axes.plot(*zip(*points, strict=True), "o-", color=colour, label=engine)
        for size, point in zip(SIZES, points, strict=True):
            axes.annotate(size, point, (5, -11), textcoords="offset points", color=colour)
    axes.set(xscale="log", xlabel="Times real time", ylabel="Word error rate (%)", ylim=0)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    with rc_context({"svg.fonttype": "none"}):
        axes.figure.savefig(args.picture, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["table", "plot"])
    parser.add_argument("manifests", nargs="+", type=Path)
    parser.add_argument("--limit", type=int)
    parser.add_argument("--picture", default="speed-accuracy.svg")
    args = parser.parse_args()
    {"table": table, "plot": plot}[args.part](args)


if __name__ == "__main__":
    main()
