"""Measures this machine's roofline: its peak int8 throughput and its memory bandwidth."""

from dataclasses import dataclass
from timeit import repeat

import numpy as np

from stapes.engine.cpu import CpuExecutor
from stapes.engine.memory import aligned
from stapes.engine.storage import Array, DType


@dataclass(frozen=True)
class Limits:
    int8_macs_per_second: float  # the kernels' multiply instructions alone, on all threads
    bytes_per_second: float  # reading memory in order, on all threads


def measure_limits(executor: CpuExecutor) -> Limits:
    memory = np.ones((512, 1 << 18), np.float32)  # 512 MiB, several times the largest usual cache
    read = [(np.zeros(512, np.float32), 512, 1, DType.F32), (memory, 512, 1 << 18, DType.F32)]
    seconds = min(repeat(lambda: executor.call("probe_read", read), number=1, repeat=9))
    return Limits(measure_int8_peak(executor), memory.nbytes / seconds)


def measure_int8_peak(executor: CpuExecutor) -> float:
    tasks = 16 * executor.threads
    out = np.zeros((tasks, 2), np.float32)
    operands: Array = aligned(16384)
    operands[:] = np.random.default_rng(0).integers(0, 256, len(operands))
    dot = [(out, tasks, 2, DType.F32), (operands, 1, 4096, DType.F32)]
    seconds = min(repeat(lambda: executor.call("probe_dot", dot, [20_000]), number=1, repeat=9))
    return float(out[:, 0].sum()) / seconds
