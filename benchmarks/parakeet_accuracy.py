"""The default model's word errors beside ONNX Runtime's, and what it hands to Whisper.

    python benchmarks/parakeet_accuracy.py errors MANIFEST... --onnx FOLDER
    python benchmarks/parakeet_accuracy.py handover MANIFEST...

No language is given. FOLDER holds Parakeet TDT v3 in int8, for onnx-asr, which hears each recording
whole. `handover` takes the clips in languages that Parakeet lacks or, if a set has none, all of
them. Exits with 1 if a target is missed.
"""

import argparse
import sys
from pathlib import Path

from accuracy import read_clips, word_error_rate
from peers import load_onnx_asr
from targets import Targets

import stapes
from stapes.languages import PARAKEET_LANGUAGES


def errors(args, model, targets):
    peer = load_onnx_asr(args.onnx, model.executor.threads)
    print("| | Clips | stapes | ONNX Runtime | Handed over | Right language |")
    print("|---|---:|---:|---:|---:|---:|")
    for manifest in args.manifests:
        clips, name = read_clips(manifest), manifest.parent.name
        results = [model.transcribe(clip["samples"]) for clip in clips]
        ours = word_error_rate(clips, [result.text for result in results])
        theirs = word_error_rate(clips, [peer.recognize(clip["samples"]) for clip in clips])
        figures = f"{ours:.2f}% | {theirs:.2f}% | {handed_over(results):.1f}%"
        print(f"| {name} | {len(clips)} | {figures} | {named(clips, results):.1f}% |", flush=True)
        targets.at_most(f"{name}, points over ONNX Runtime", ours - theirs, 0.3)


def handover(args, model, targets):
    print("| | Clips | Handed over | Right language |\n|---|---:|---:|---:|")
    for manifest in args.manifests:
        clips, name = read_clips(manifest), manifest.parent.name
        foreign = [clip for clip in clips if code(clip) not in PARAKEET_LANGUAGES]
        clips = foreign or clips
        results = [model.transcribe(clip["samples"]) for clip in clips]
        share = handed_over(results)
        print(
            f"| {name} | {len(clips)} | {share:.1f}% | {named(clips, results):.1f}% |", flush=True
        )
        if foreign:
            targets.at_least(f"{name}, % handed over", share, 90)
        else:
            targets.at_most(f"{name}, % handed over", share, 2)


def code(clip):
    return clip["language"].partition("-")[0]


def handed_over(results):
    """The percentage of recordings of which Whisper wrote any part."""
    return 100 * sum("whisper" in result.model for result in results) / len(results)


def named(clips, results):
    pairs = zip(clips, results, strict=True)
    return 100 * sum(result.language == code(clip) for clip, result in pairs) / len(clips)


def main():
    parts = {part.__name__: part for part in (errors, handover)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("manifests", nargs="+", type=Path)
    parser.add_argument("--onnx")
    parser.add_argument("--threads", type=int, default=2)
    args, targets = parser.parse_args(), Targets()
    if args.part == "errors" and not args.onnx:
        parser.error("errors needs --onnx")
    parts[args.part](args, stapes.load("auto", threads=args.threads), targets)
    sys.exit(targets.report())


if __name__ == "__main__":
    main()
