"""Time and work, summed by stage and op."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from stapes.engine.program import Counts, Instruction, Matrix, Program
from stapes.engine.storage import DType


@dataclass
class Work:
    calls: int = 0
    seconds: float = 0.0
    macs: int = 0  # multiply-accumulates in matrix products
    bytes_read: int = 0  # of weights and attention memories


class Profile:
    """Work by (stage, op, precision of the op's products)."""

    def __init__(self) -> None:
        self._runs: list[tuple[Program, Counts, Iterable[float]]] = []

    def add(self, program: Program, counts: Counts, seconds: Iterable[float]) -> None:
        self._runs.append((program, counts, seconds))

    def totals(self) -> dict[tuple[str, str, str], Work]:
        totals: dict[tuple[str, str, str], Work] = defaultdict(Work)
        for program, counts, seconds in self._runs:
            for op, elapsed in zip(program.instructions, seconds, strict=True):
                precision, macs, bytes_read = _cost(op, counts)
                work = totals[program.name, op.op, precision]
                work.calls += 1
                work.seconds += float(elapsed)
                work.macs += macs
                work.bytes_read += bytes_read
        return dict(totals)


def _cost(op: Instruction, counts: Counts) -> tuple[str, int, int]:
    for shared in op.operands[1:]:
        if shared and (isinstance(shared, Matrix) or shared.heads):
            elements = shared.count(counts) * shared.width
            sharing = op.ints[0] // shared.heads.count if shared.heads else 1
            if op.op == "linear":
                sharing = op.operands[0].width // shared.width if op.operands[0] else 1
            elif op.op == "attend_relative":
                elements += elements // 2  # the product with the table, as wide as the keys
            elif op.op == "lookup":
                break
            precision = "float" if shared.dtype in (DType.F32, DType.F16) else "int8"
            macs = op.results[0].count(counts) * elements * sharing
            memories = sum(x.count(counts) * x.width for x in op.operands if x and x.heads)
            return precision, macs, shared.dtype.nbytes(memories or elements)
    return "float", 0, 0
