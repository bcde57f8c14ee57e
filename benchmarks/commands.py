"""Counts the spoken requests that give exactly their labelled calls, with and without keywords.

    python benchmarks/commands.py MANIFEST TOOLS.json [--model needle3] [--speech whisper-base]

Each line of the manifest has `audio` and `calls`. Exits with 1 if a target is missed.
"""

import argparse
import json
import sys
from pathlib import Path

from targets import Targets

import stapes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("manifest", type=Path)
    parser.add_argument("tools")
    parser.add_argument("--model", default="needle3")
    parser.add_argument("--speech", default="whisper-base")
    args, targets = parser.parse_args(), Targets()
    clips = [json.loads(line) for line in args.manifest.read_text("utf-8").splitlines()]
    print("| Enum keywords | Exact | Wrong and flagged | Wrong, not flagged | Right but flagged |")
    print("|---|---:|---:|---:|---:|")
    for keywords in (False, True):
        agent = stapes.Agent(
            args.tools, args.model, args.speech, stateless=True, enum_keywords=keywords
        )
        outcomes = []
        for clip in clips:
            reply = agent.complete(audio=args.manifest.parent / clip["audio"])
            flagged = not reply.function_calls or bool(reply.validation["ungrounded"])
            outcomes.append((reply.function_calls == clip["calls"], flagged))
        exact = sum(right for right, _ in outcomes)
        counts = (outcomes.count(x) for x in ((False, True), (False, False), (True, True)))
        print("", keywords, f"{exact} of {len(clips)}", *counts, "", sep=" | ")
    targets.at_least("Exact calls with keywords, %", 100 * exact / len(clips), 80)
    sys.exit(targets.report())


if __name__ == "__main__":
    main()
