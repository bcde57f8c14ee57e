"""Where the CPU executor keeps things: aligned blocks, an arena of weights, and temporaries."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from stapes.engine.program import Program, Tensor

Bytes = NDArray[np.uint8]

_LINE = 64
_HUGE_PAGE = 2 << 20


def _whole_lines(size: int) -> int:
    return -(-size // _LINE) * _LINE


def aligned(size: int, alignment: int = _LINE) -> Bytes:
    block = np.empty(size + alignment, np.uint8)
    start = -block.ctypes.data % alignment
    return block[start : start + size]


def aligned_floats(rows: int, width: int) -> NDArray[np.float32]:
    """An unwritten cache, which no vector of a kernel reads across two cache lines."""
    return aligned(4 * rows * width).view(np.float32).reshape(rows, width)


class Arena:
    """Hands out weights' memory from blocks large enough for NumPy to put on huge pages.

    Matrices end up in the order in which they are read, so prefetching runs on into the next one.
    """

    def __init__(self) -> None:
        self._free: Bytes = np.empty(0, np.uint8)

    def take(self, size: int) -> Bytes:
        size = _whole_lines(size)
        if size > len(self._free):
            self._free = aligned(max(size, 64 * _HUGE_PAGE), _HUGE_PAGE)
        taken, self._free = self._free[:size], self._free[size:]
        return taken


def place_temporaries(
    program: Program, sizes: Mapping[Tensor, int]
) -> tuple[dict[Tensor, int], int]:
    """Give each tensor of `sizes` an offset in one workspace, and return the workspace's size.

    A tensor takes the first gap that fits, and frees it after the last op that names it.
    """
    last_use = {x: op for op in program.instructions for x in op.tensors}
    offsets: dict[Tensor, int] = {}
    live: dict[Tensor, tuple[int, int]] = {}
    total = 0
    for op in program.instructions:
        for x in op.results:
            if x not in sizes:
                continue
            offset, size = 0, _whole_lines(sizes[x])
            for start, end in sorted(live.values()):
                if start - offset >= size:
                    break
                offset = end
            offsets[x], live[x] = offset, (offset, offset + size)
            total = max(total, offset + size)
        live = {x: extent for x, extent in live.items() if last_use[x] is not op}
    return offsets, total


def peak_memory() -> int:
    """The most bytes that this process has had resident."""
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def use_one_heap() -> None:
    """glibc gives each thread a heap, and each keeps its own peak. Call it before they start."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(-8, 1)  # M_ARENA_MAX
