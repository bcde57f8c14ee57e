"""The limits that a model's speed is set against."""

from stapes.engine.cpu import CpuExecutor
from stapes.engine.native import supported_isas
from stapes.engine.roofline import measure_limits


def vector_limits(threads):
    """The peak is that of the vector unit, so that a share means the same with and without AMX."""
    isa = next(isa for isa in supported_isas() if isa != "amx")
    return measure_limits(CpuExecutor(threads, isa))
