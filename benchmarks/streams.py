"""Many live streams of Nemotron beside transcribe.cpp, and the others streamed beside offline.

    python benchmarks/streams.py nemotron AUDIO.wav MODEL.gguf [--streams 16 24 32]
    python benchmarks/streams.py whisper MANIFEST [--model whisper-base]
    python benchmarks/streams.py parakeet MANIFEST [--model auto]

Each Nemotron stream has a thread, and is fed a chunk of 160 ms at a time, at its own phase. A
chunk's delay runs from when its audio was complete. Exits with 1 if a target is missed.
"""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from time import perf_counter, sleep

import numpy as np
import peers
from racing import race
from targets import Targets

import stapes
from stapes.audio import SAMPLE_RATE
from stapes.audio.source import read_all
from stapes.text.words import split_words, to_words

LOOKAHEAD, CHUNK, SECONDS = 1, 2560, 30
CHUNK_SECONDS = CHUNK / SAMPLE_RATE


def play(model, samples, streams, paced):
    """Each chunk's delay, each stream's time to finish, and the seconds of it all."""

    def one(index):
        stream, delays = model.stream(LOOKAHEAD), []
        own = np.roll(samples, 7919 * index)
        for number, start in enumerate(range(0, len(own), CHUNK), 1):
            due = began + CHUNK_SECONDS * (number + index / streams) if paced else perf_counter()
            sleep(max(due - perf_counter(), 0))
            stream.feed(own[start : start + CHUNK])
            delays.append(perf_counter() - due)
        ended = perf_counter()
        stream.finish()
        return delays, perf_counter() - ended

    with ThreadPoolExecutor(streams) as pool:
        began = perf_counter()
        delays, finishes = zip(*pool.map(one, range(streams)), strict=True)
    return np.concatenate(delays), finishes, perf_counter() - began


def nemotron(args, targets):
    model, clip = stapes.load(args.file, threads=2), peers.read_wav(args.audio)
    samples = np.resize(clip, SECONDS * SAMPLE_RATE)
    print("| Streams | Median delay (ms) | 95th percentile | Worst | Within a chunk |")
    print("|---:|---:|---:|---:|---:|")
    for streams in args.streams:
        delays = play(model, samples, streams, True)[0]
        share = 100 * np.mean(delays <= CHUNK_SECONDS)
        figures = (f"{1000 * x:.0f}" for x in np.percentile(delays, [50, 95, 100]))
        print("", streams, *figures, f"{share:.1f}%", "", sep=" | ", flush=True)
        if streams == 24:
            targets.at_least("24 streams, % of chunks within a chunk's time", share, 95)

    peer = {
        "peer": [
            sys.executable,
            peers.__file__,
            "nemotron",
            "transcribe.cpp",
            args.file,
            "2",
            args.audio,
        ]
    }
    rounds = [
        (play(model, clip, 12, False)[2] / 12, race(peer, LOOKAHEAD, 1)["peer"]) for _ in range(3)
    ]
    ours, theirs = len(clip) / SAMPLE_RATE / np.median(rounds, 0)
    print(
        f"\nTimes real time: {ours:.1f} for 12 streams together, {theirs:.2f} for transcribe.cpp."
    )
    targets.at_least("Throughput, over transcribe.cpp's", ours / theirs, 10)

    runs = [play(model, clip[: 2 * SAMPLE_RATE + 300 * n], 1, False) for n in range(9)]
    chunk, finish = median(np.median(x[0]) for x in runs), median(x[1][0] for x in runs)
    print(f"One stream: {1000 * chunk:.0f} ms for a chunk, {1000 * finish:.0f} ms to finish.")
    targets.at_most("Finishing, in chunks' compute time", finish / chunk, 2)


@dataclass
class Streamed:
    times_real_time: float
    points_worse: float
    lags: list[float]  # seconds of audio from each word's end to the feed that commits it
    changed: int  # recordings whose committed text was revised


def stream_beside_offline(args, feed):
    from accuracy import word_error_rate

    model, manifest = stapes.load(args.model, threads=2), Path(args.manifest)
    clips = [json.loads(line) for line in manifest.read_text("utf-8").splitlines()]
    offline, live, lags, seconds, changed = [], [], [], 0, 0
    for clip in clips:
        samples, stream, text = read_all(manifest.parent / clip["audio"]), model.stream(), ""
        offline.append(model.transcribe(samples).text)
        began = perf_counter()
        for start in range(0, len(samples), feed):
            update = stream.feed(samples[start : start + feed])
            text += update.text
            words = to_words(split_words(update.tokens))
            lags += [(start + feed) / SAMPLE_RATE - word.end for word in words]
        live.append(stream.finish().text)
        seconds += perf_counter() - began
        changed += not live[-1].startswith(text)
    rates = [word_error_rate(clips, texts) for texts in (offline, live)]
    print("Word error rate: {:.2f}% offline, {:.2f}% streamed.".format(*rates))
    delays = "a median of {:.1f} s, 95% within {:.1f} s, and all within {:.1f} s"
    print(f"From a word's end to its commit: {delays.format(*np.percentile(lags, [50, 95, 100]))}.")
    speed = sum(clip["duration"] for clip in clips) / seconds
    return Streamed(speed, rates[1] - rates[0], lags, changed)


def whisper(args, targets):
    streamed = stream_beside_offline(args, SAMPLE_RATE)
    targets.at_least("Times real time", streamed.times_real_time, 1)
    targets.at_most("Points worse than offline", streamed.points_worse, 1.5)
    targets.at_most("Recordings whose committed text changed", streamed.changed, 0)


def parakeet(args, targets):
    streamed = stream_beside_offline(args, SAMPLE_RATE // 10)
    targets.at_least("Times real time", streamed.times_real_time, 2)
    targets.at_most("Points worse than offline", streamed.points_worse, 1)
    targets.at_most("Seconds to commit 95% of words", np.percentile(streamed.lags, 95), 2)
    targets.at_most("Recordings whose committed text changed", streamed.changed, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    modes = parser.add_subparsers(required=True)
    mode = modes.add_parser("nemotron")
    mode.add_argument("audio")
    mode.add_argument("file")
    mode.add_argument("--streams", type=int, nargs="+", default=[16, 24, 32])
    mode.set_defaults(run=nemotron)
    mode = modes.add_parser("whisper")
    mode.add_argument("manifest")
    mode.add_argument("--model", default="whisper-base")
    mode.set_defaults(run=whisper)
    mode = modes.add_parser("parakeet")
    mode.add_argument("manifest")
    mode.add_argument("--model", default="auto")
    mode.set_defaults(run=parakeet)
    args, targets = parser.parse_args(), Targets()
    args.run(args, targets)
    sys.exit(targets.report())


if __name__ == "__main__":
    main()
