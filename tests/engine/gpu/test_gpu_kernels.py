"""Every op of the encoders against its NumPy specification, with the tests of the CPU's kernels."""

import numpy as np
import pytest
from engine import test_cactus_kernels as cactus
from engine import test_kernels as dense
from engine import test_relative_attention as relative
from engine import test_stream_kernels as streams
from numpy.testing import assert_array_equal

from stapes.engine.executor import bind
from stapes.engine.ops import Filters, Linear, Ops, Ring
from stapes.engine.storage import DType, Stored
from support.kernels import all_close, both, each, normal, product, relative_error, run


@pytest.fixture
def executor(gpu):
    return gpu


test_linear = dense.test_linear
test_worst_operands = dense.test_sums_do_not_overflow_on_the_worst_operands
test_outliers = dense.test_an_outlier_does_not_coarsen_its_row
test_zeros = dense.test_zero_activations_give_zero
test_a_row_does_not_depend_on_its_batch = dense.test_a_row_does_not_depend_on_its_batch
test_linear_in_full = dense.test_linear_with_bias_activation_scale_and_residual
test_linear_on_parts = dense.test_linear_on_each_part_of_a_row
test_layer_norm = dense.test_layer_norm
test_transpose = dense.test_transpose
test_convolve_halving = dense.test_convolve_halving
test_unfold = dense.test_unfold
test_attention = dense.test_attention
test_relative_attention = relative.test_relative_attention
test_codebook_linear = cactus.test_codebook_linear
test_codebook_rows = cactus.test_a_codebook_row_does_not_depend_on_its_batch
test_convolve = cactus.test_convolve
test_hyper_connections = cactus.test_hyper_connections_even_with_huge_logits
test_monarch = cactus.test_monarch
test_streams_share_a_pass = streams.test_streams_at_different_positions_share_a_pass
test_streams_in_parts = (
    streams.test_a_stream_in_parts_equals_the_whole_and_reads_nothing_before_its_start
)


@each("dtype", dense.K_TYPES)
def test_k_quants_are_exact_when_the_activations_are_bytes(gpu, dtype):
    x = np.random.default_rng(0).integers(-127, 128, (7, 512)).astype(np.float32)
    x[:, ::32] = 127  # so that each block's scale is 1
    x[0], x[1] = 127, -127
    assert relative_error(*both(gpu, product(dense.weights(40, 512, dtype)), x)) < 2e-6


@each("subgroups", [False, True])
@each("size", [6, 22, 300])
def test_norms_and_gates(gpu, monkeypatch, size, subgroups):
    def build(ops, executor, x, y, rope):
        gain, square = executor.constant(normal(size)), Stored.of(normal(3 * size, 3 * size) / size)
        gated = ops.gate(y, y, Linear(executor.matrix(square)))
        normed = ops.rms_norm(x, gain, activation="silu", residual=y)
        return normed, ops.rotary_norm(x, gain, rope), gated, ops.glu(y)

    monkeypatch.setattr(gpu, "subgroups", gpu.subgroups and subgroups)
    x, y = 1000 * normal(9, 3 * size), normal(9, 3 * size, seed=1)
    all_close(gpu, build, x, y, normal(9, size), atol=1e-5)


@each("dtype", [DType.F16, DType.Q6_K, DType.CQ2])
def test_a_matrix_is_split_to_fit_a_binding(gpu, monkeypatch, dtype):
    stored = (cactus.coded if dtype == DType.CQ2 else dense.weights)(150, 256, dtype)

    def build(ops, executor, x, residual):
        layer = Linear(executor.matrix(stored), executor.constant(normal(150)))
        return ops.linear(x, layer, residual=residual)

    whole = run(gpu, build, normal(5, 256), normal(5, 150))[0]
    monkeypatch.setattr(gpu, "max_bytes", 3000)
    assert_array_equal(run(gpu, build, normal(5, 256), normal(5, 150))[0], whole)


def test_bound_rings_stay_on_the_device_and_a_run_is_one_call(gpu, monkeypatch):
    ops = Ops("test")
    x, runs, ring = ops.input("rows", 1), ops.input(1, 4, DType.I32), ops.input(2, 1)
    program = ops.finish(
        ops.convolve_causal(x, Filters(gpu.constant(np.ones((3, 1)))), Ring(ring, runs))
    )
    host = np.zeros((2, 1), np.float32)
    stage, calls = bind(gpu.compile(program), host), []

    def step(position, *values):
        rows = np.array(values, np.float32)[:, None]
        return stage(rows, np.array([[0, position, len(rows), 1]], np.int32))[0].ravel().tolist()

    assert (step(0, 1, 2, 4), host.ravel().tolist()) == ([1, 3, 7], [4, 2])
    host[:], call = np.nan, gpu.link.call
    monkeypatch.setattr(gpu.link, "call", lambda *x: calls.append(x[0]) or call(*x))
    assert (step(3, 8), calls) == ([14], ["run"])
    assert step(4, *[0] * 9)[:3] == [12, 8, 0]  # its buffers have had to grow
