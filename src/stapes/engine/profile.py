"""The profiler behind `stapes bench`: time and work, summed by stage and op."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from stapes.engine.program import Counts, Instruction, Matrix, Program
from stapes.engine.storage import DType

_FUSED = ("linears", "feed_forward")  # of fusion.py, which count as the layers that they replace


@dataclass
class Work:
    calls: int = 0
    seconds: float = 0.0
    macs: int = 0  # multiply-accumulates in matrix products
    bytes_read: int = 0  # of weights, and of packed keys and values


class Profile:
    """Collects the times of runs. `totals` sums them by (stage, op, precision of its products)."""

    def __init__(self) -> None:
        self._runs: list[tuple[Program, Counts, Iterable[float]]] = []

    def add(self, program: Program, counts: Counts, seconds: Iterable[float]) -> None:
        self._runs.append((program, counts, seconds))

    def totals(self) -> dict[tuple[str, str, str], Work]:
        totals: dict[tuple[str, str, str], Work] = defaultdict(Work)
        for program, counts, seconds in self._runs:
            for op, elapsed in zip(program.instructions, seconds, strict=True):
                precision, macs, bytes_read = _cost(op, counts)
                work = totals[program.name, "linear" if op.op in _FUSED else op.op, precision]
                work.calls += (
                    sum(isinstance(x, Matrix) for x in op.operands) if op.op in _FUSED else 1
                )
                work.seconds += float(elapsed)
                work.macs += macs
                work.bytes_read += bytes_read
        return dict(totals)


def _cost(op: Instruction, counts: Counts) -> tuple[str, int, int]:
    """Return an op's precision, its multiply-accumulates, and the bytes of weights or KV read."""
    matrices = [x for x in op.operands[1:] if x and (isinstance(x, Matrix) or x.heads)]
    if not matrices:
        return "float", 0, 0
    matrix, x = matrices[0], op.operands[0]
    elements = matrix.count(counts) * matrix.width
    if op.op in _FUSED:
        elements = sum(each.fixed_rows * each.width for each in matrices)
    uses = op.ints[0] // matrix.heads.count if matrix.heads else 1  # of each element, for a row
    if op.op == "linear" and x:
        uses = x.width // matrix.width
    elif op.op == "attend_relative":
        elements += elements // 2  # the product with the positions, which are as wide as the keys
    precision = "float" if matrix.dtype in (DType.F32, DType.F16) else "int8"
    macs = op.results[0].count(counts) * elements * uses
    kv_elements = sum(kv.count(counts) * kv.width for kv in matrices if kv.heads)
    return precision, macs, matrix.dtype.nbytes(kv_elements or elements)
