"""Fused linear layers give the bits of the separate ones, on every build."""

from dataclasses import replace

import pytest
from numpy.testing import assert_array_equal

from stapes.engine.cpu import CpuExecutor
from stapes.engine.fusion import fuse
from stapes.engine.ops import Linear, Ops
from stapes.engine.storage import DType
from stapes.formats.quantize import quantize
from support.kernels import each, normal


def layer(executor, outputs, inputs, dtype=DType.Q8_0, bias=True):
    matrix = executor.matrix(quantize(normal(outputs, inputs) / inputs**0.5, dtype))
    return Linear(matrix, executor.constant(normal(outputs)) if bias else None)


def names(program):
    return [op.op for op in fuse(program).instructions]


@pytest.mark.parametrize(
    ("dtype", "rows", "hidden"),
    [(DType.Q8_0, 1, 96), (DType.Q8_0, 7, 3104), (DType.Q8_0, 197, 1312), (DType.Q4_K, 2, 3072)],
)
def test_a_feed_forward(executor, dtype, rows, hidden):
    """With three threads, a hidden layer is quantised as it is made from 12 tasks up."""
    ops, width = Ops("test"), max(dtype.block_size, 64)
    x = ops.input("rows", width)
    h = ops.linear(x, layer(executor, hidden, width, dtype), activation="silu")
    out = ops.linear(h, layer(executor, width, hidden, dtype), scale=0.5, residual=x)
    fused = ops.finish(out)
    apart = replace(fused, outputs=(out, h))
    assert (names(fused), names(apart)) == (["feed_forward"], ["linear", "linear"])
    values = normal(rows, width) ** 3
    assert_array_equal(executor.compile(fused)(values)[0], executor.compile(apart)(values)[0])


@each("rows", [1, 50])
@each("sizes", [(33, 7), (64, 1, 40)])
def test_layers_on_one_input(executor, rows, sizes):
    layers, values = [layer(executor, n, 96, bias=n != 40) for n in sizes], normal(rows, 96)

    def record(layers):
        ops = Ops("test")
        x = ops.input("rows", 96)
        return ops.finish(*(ops.linear(x, each) for each in layers))

    assert names(record(layers)) == ["linears"]
    for got, alone in zip(executor.compile(record(layers))(values), layers, strict=True):
        assert_array_equal(got, executor.compile(record([alone]))(values)[0])


def test_layers_that_the_fused_ops_cannot_compute_stay_apart():
    executor, ops = CpuExecutor(1), Ops("test")
    x = ops.input("rows", 256)
    q8, q4, floats = (layer(executor, 256, 256, t) for t in (DType.Q8_0, DType.Q4_K, DType.F32))
    outputs = [
        ops.linear(ops.linear(x, q8), q4),
        ops.linear(ops.linear(x, floats), floats),
        ops.linear(ops.linear(x, q8, scale=2), q8),
        ops.linear(ops.linear(x, q4), q4, activation="relu"),
        ops.gate(x, ops.linear(x, q8), q8),
        ops.linear(x, q8),
        ops.linear(x, q8, residual=x),
        ops.linear(x, q4),
        ops.linear(x, q8),
    ]
    assert set(names(ops.finish(*outputs))) == {"linear"}
