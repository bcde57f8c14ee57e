"""Sets Needle's speed against this machine's limits, measured in the same run.

    python benchmarks/needle_speed.py MODEL.cact [--threads 2] [--rounds 21]

Random weights will do: the prompt is of a fixed length, and the decoding, which goes through the
grammar, is timed by the token. Exits with 1 if a target is missed.
"""

import argparse
import sys
from math import prod
from pathlib import Path
from time import perf_counter

import numpy as np
from limits import vector_limits
from targets import Targets

from stapes.engine.cpu import CpuExecutor
from stapes.formats.cact import CactFile
from stapes.models.cactus.needle import Context
from stapes.tools.chat import ChatModel
from stapes.tools.declarations import read_tools
from stapes.tools.grammar import Grammar
from stapes.tools.toolbox import Toolbox

PROMPT, STEPS = 512, 48
TEXT = {"type": "string", "minLength": 2000}  # so that no token is forced
TOOL = {"name": "say", "parameters": {"properties": {"text": TEXT}, "required": ["text"]}}

# Multiply-accumulates at the published size. A prompt's tokens need no logits.
TOKEN_MACS, LOGIT_MACS, POSITION_MACS = 54e6, 8192 * 768, 26_880


def touched_bytes(path):
    """A token reads every weight but the n-gram tables, where it looks up a few rows."""
    with CactFile(path) as file:
        skipped = ("tables", "query", "proj")  # the last two belong to the heads
        tensors = [x for name, x in file.tensors.items() if not name.endswith(skipped)]
        return sum(x.dtype.nbytes(prod(x.shape)) for x in tensors)


def one_run(network, context, grammar):
    """Seconds for each token of the prompt, and for each that is decoded after it."""
    start, writer = context.mark(), grammar.start(("say",))
    prompt = np.random.default_rng(0).integers(300, network.vocabulary, PROMPT).tolist()
    began = perf_counter()
    context.append(prompt)
    prompted = perf_counter()
    output = context.append(writer.fast_forward())
    first = perf_counter()
    for _ in range(STEPS):
        output = context.append(writer.choose(network.logits(output[-1:])[0]))
    last = perf_counter()
    context.rewind(start)
    return (prompted - began) / PROMPT, (last - first) / STEPS


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=21)
    args, targets = parser.parse_args(), Targets()
    model = ChatModel(args.model, CpuExecutor(args.threads), False, None)
    grammar, context = Grammar(Toolbox(read_tools(TOOL)), model.vocabulary), Context(model.network)
    runs = [one_run(model.network, context, grammar) for _ in range(args.rounds)]
    (prompt, decode), limits = np.median(runs, 0), vector_limits(args.threads)

    peak, touched = limits.int8_macs_per_second, touched_bytes(args.model)
    print(f"The limits are {peak / 1e9:.0f} GMAC/s and {limits.bytes_per_second / 1e9:.1f} GB/s.")
    print(f"Tokens a second: {1 / prompt:.0f} of a prompt of {PROMPT}, {1 / decode:.0f} decoded.")
    print(f"A token touches {touched / 1e6:.1f} MB of weights.")
    macs = TOKEN_MACS - LOGIT_MACS + POSITION_MACS * PROMPT / 2
    targets.at_least("Prompt, % of the peak", 100 * macs / prompt / peak, 35)
    reading = touched / limits.bytes_per_second
    targets.at_most("Decoding, over reading the weights once", decode / reading, 4)
    sys.exit(targets.report())


if __name__ == "__main__":
    main()
