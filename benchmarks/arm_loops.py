"""Counts the instructions in the inner loop of each int8 kernel for Arm.

    python tests/support/builds.py arm64
    python benchmarks/arm_loops.py [build/arm64]

An emulator's times say nothing of a CPU's, but these counts do. The loop is that of a whole tile.
"""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

# The multiply-accumulates that one instruction does.
PRODUCTS = {"smmla": 32, "sdot": 16, "smull": 8, "smull2": 8, "smlal": 8, "smlal2": 8}
LINE = re.compile(r"^ +([0-9a-f]+):\s+(\S+)\s*(.*)$", re.MULTILINE)


def innermost_loops(function):
    """Yield the mnemonics of each loop with products that holds no other such loop."""
    code = [(int(at, 16), name, rest) for at, name, rest in LINE.findall(function)]
    loops = []
    for end, name, rest in code:
        if name.startswith(("b.", "cb", "tb")) and (target := re.search(r"(\w+) <", rest)):
            body = {at: name for at, name, _ in code if int(target[1], 16) <= at <= end}
            if PRODUCTS.keys() & body.values():
                loops.append(body)
    for body in loops:
        if not any(other.keys() < body.keys() for other in loops):
            yield Counter(body.values())


def products(loop):
    return sum(PRODUCTS.get(name, 0) * count for name, count in loop.items())


def main():
    build = Path(sys.argv[1] if len(sys.argv) > 1 else "build/arm64")
    print("| Kernels | Instructions | Products | Instructions for each product | Multiplies |")
    print("|---|---:|---:|---:|---:|")
    for isa in ("armv8", "neon", "i8mm"):
        file = build / f"CMakeFiles/{isa}.dir/runtime/kernels/matrix_ops.cpp.o"
        command = ["aarch64-linux-gnu-objdump", "-dC", "--no-show-raw-insn", file]
        functions = subprocess.check_output(command, text=True).split("\n\n")
        tiles = [x for x in functions if "Multiplier::operator()" in x.partition("\n")[0]]
        loop = max((x for tile in tiles for x in innermost_loops(tile)), key=products)
        total, multiplies = loop.total(), sum(loop[name] for name in PRODUCTS)
        cells = (
            isa,
            total,
            products(loop),
            f"{total / products(loop):.4f}",
            f"{multiplies / total:.0%}",
        )
        print("|", " | ".join(map(str, cells)), "|")
        print(dict(loop.most_common()), file=sys.stderr)


if __name__ == "__main__":
    main()
