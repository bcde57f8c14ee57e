"""Runs a few ops on an executor, and on the reference."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from stapes.engine.cpu import CpuExecutor
from stapes.engine.native import supported_isas
from stapes.engine.ops import Linear, Ops
from stapes.engine.reference import ReferenceExecutor
from stapes.engine.storage import DType


def each(name, values):
    return pytest.mark.parametrize(name, values, ids=lambda x: getattr(x, "name", None))


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def product(stored):
    """Return a `build` for `run` that multiplies its input by a stored matrix."""
    return lambda ops, executor, x: ops.linear(x, Linear(executor.matrix(stored)))


def run(executor, build, *arrays):
    """Run build(ops, executor, *inputs), and return its outputs and the inputs as it left them."""
    ops, arrays = Ops("test"), [array.copy() for array in arrays]
    # An input of one row is a constant of the program's shape; other row counts come at run time.
    types = {np.dtype(np.float32): DType.F32, np.dtype(np.int32): DType.I32}
    types[np.dtype(np.float16)] = DType.F16
    inputs = [
        ops.input(1 if len(x) == 1 else f"n{len(x)}", x.shape[1], types[x.dtype]) for x in arrays
    ]
    outputs = build(ops, executor, *inputs)
    program = ops.finish(*(outputs if isinstance(outputs, tuple) else [outputs]))
    return [*executor.compile(program)(*arrays), *arrays]


def as_packed(executor, stored):
    """Return a matrix's weights as the executor has rounded them. A GPU keeps the file's."""
    if hasattr(executor, "adapter"):
        return stored.floats()

    def build(ops, executor, ids):
        return ops.lookup(executor.matrix(stored), ids)

    return run(executor, build, np.arange(stored.shape[0], dtype=np.int32)[:, None])[0]


class ReferenceOfPacked(ReferenceExecutor):
    """Computes exactly, but with weights as an executor packs them. Packing has its own tests."""

    def __init__(self, executor):
        is_here = executor.name in supported_isas() and not getattr(
            executor, "emulates_vnni", False
        )
        self._packer = CpuExecutor(1, executor.name if is_here else "portable")

    def matrix(self, stored, compact=False):
        matrix = super().matrix(stored, compact)
        is_quantised = stored.dtype.block_size > 1
        return replace(matrix, data=as_packed(self._packer, stored)) if is_quantised else matrix


def both(executor, build, *arrays):
    return run(executor, build, *arrays)[0], run(ReferenceExecutor(), build, *arrays)[0]


def relative_error(got, expected):
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def all_close(executor, build, *arrays, atol):
    """Every output, and every input as it is left, equals the reference's."""
    results = run(executor, build, *arrays), run(ReferenceExecutor(), build, *arrays)
    for got, expected in zip(*results, strict=True):
        assert np.isfinite(got).all()
        assert_allclose(got, expected, rtol=0, atol=atol)
