"""Causal attention and attention pooling against their NumPy specifications."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stapes import EngineError
from stapes.engine.cpu import CpuExecutor
from stapes.engine.ops import CausalKVCache, Ops
from stapes.engine.reference import ReferenceExecutor
from support.kernels import all_close, each, normal, run


def attention(rows, position, prefix=0, span=0, window=0):
    """Return (build, *arrays) for 6 query heads and 2 KV heads, with keys of 24, values of 21."""

    def build(ops, executor, q, k, v, keys, values, positions):
        return ops.attend_causal(q, k, v, CausalKVCache(keys, values, positions, span, window), 2)

    fresh = [normal(256, width, seed=1)[position:][:rows].copy() for width in (144, 48, 42)]
    caches = [normal(256, width, seed=1) for width in (48, 42)]
    for cache in caches:
        cache[position:] = 9
    caches[0] = caches[0].reshape(-1, 64, 48).mT.copy().reshape(-1, 48)
    return build, *fresh, *caches, np.array([[position, prefix]], np.int32)


@each("rows", [1, 9, 50])
@each("limits", [(0, 0, 0), (0, 17, 0), (5, 0, 30), (50, 120, 1)])
def test_causal_attention(executor, rows, limits):
    for position in (0, 143):
        all_close(executor, *attention(rows, position, *limits), atol=1e-5)


@each("rows", [1, 50])
def test_caches_of_halves(executor, rows):
    build, *fresh, keys, values, positions = attention(rows, 143, 5, 0, 90)
    halves = keys.astype(np.float16), values.astype(np.float16)
    all_close(executor, build, *fresh, *halves, positions, atol=1e-5)


def test_a_row_does_not_depend_on_its_pass(executor):
    whole = run(executor, *attention(60, 100, 7, 140, 20))[0]
    assert_array_equal(run(executor, *attention(1, 143, 7, 140, 20))[0], whole[43:44])


@each("position", [-1, 248])
def test_rows_outside_the_caches_are_refused(position):
    *rest, positions = attention(9, 0)
    with pytest.raises(EngineError):
        run(CpuExecutor(2), *rest, positions + position)


@each("scale", [1, 1e7])
def test_pooling_in_parts_is_one_softmax(executor, scale):
    x, probes = scale * normal(30, 37), 3 * normal(4, 37)
    scores = probes.astype(float) @ x.T / 37**0.5
    expected = np.exp(scores - np.logaddexp.reduce(scores, 1, keepdims=True)) @ x
    for each_executor in (executor, ReferenceExecutor()):
        ops, pools = Ops("test"), np.zeros((6, 39), np.float32)
        rows, kept = ops.input("rows", 37), ops.input(6, 39)
        ops.pool_rows(rows, each_executor.constant(probes), kept, 1)
        for part in np.split(x, [1, 12]):
            each_executor.compile(ops.finish())(part, pools)
        assert_allclose(pools[1:5, :37] / pools[1:5, 37:38], expected, atol=1e-5 * scale)
        assert not pools[[0, 5]].any()
