"""Our blocks, as the `gguf` package reads them back."""

import gguf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stapes.engine.storage import DType
from stapes.formats.presets import PRESETS
from stapes.formats.quantize import quantize

LEVELS = {DType.Q8_0: 255, DType.Q6_K: 64, DType.Q5_K: 32, DType.Q4_K: 16}


def round_trip(x, dtype):
    blocks = quantize(x, dtype).data.reshape(len(x), -1)
    return gguf.dequantize(blocks, gguf.GGMLQuantizationType(dtype))


@pytest.mark.parametrize(
    ("dtype", "most"),
    # Rounding between each block's extremes, with exact scales, gives .0054, .0188, .0379, .0783.
    [(DType.Q8_0, 0.0054), (DType.Q6_K, 0.018), (DType.Q5_K, 0.0365), (DType.Q4_K, 0.072)],
)
def test_normal_weights_come_back_closer_than_by_plain_rounding(dtype, most):
    x = np.random.default_rng(0).normal(0, 0.05, (600, 512)).astype(np.float32)
    assert np.linalg.norm(round_trip(x, dtype) - x) / np.linalg.norm(x) < most


@pytest.mark.filterwarnings("error")
@given(
    st.sampled_from(list(LEVELS)),
    st.sampled_from(["normal", "positive", "negative", "constant", "sparse", "zero"]),
    st.integers(-2, 4),
    st.integers(0, 999),
)
def test_no_value_moves_by_more_than_two_steps(dtype, kind, exponent, seed):
    x = np.random.default_rng(seed).standard_normal((2, 256)) * 10.0**exponent
    shapes = {"normal": x, "positive": abs(x), "negative": -abs(x), "constant": x * 0 + x[0, 0]}
    x = (shapes | {"sparse": x * (x > 2 * x.std()), "zero": x * 0})[kind].astype(np.float32)
    smallest_factor = 2.0**-24 * 64 * LEVELS[dtype]
    step = 2 * abs(x).max() / (LEVELS[dtype] - 1)
    assert abs(round_trip(x, dtype) - x).max() <= 2 * step + smallest_factor


@pytest.mark.parametrize(
    ("name", "shape", "expected"),
    [
        ("enc.blocks.0.ffn.fc1.weight", (2048, 512), DType.Q4_K),
        ("enc.blocks.0.ffn.fc1.weight", (1536, 384), DType.Q8_0),
        ("enc.blocks.0.ffn.fc1.weight", (64, 24), DType.F16),
        ("dec.blocks.0.cross_attn.out.weight", (512, 512), DType.Q8_0),
        ("dec.token_embd.weight", (51865, 512), DType.Q6_K),
        ("dec.pos_emb.weight", (448, 512), DType.F32),
        ("enc.conv.1.weight", (512, 512, 3), DType.F32),
        ("enc.final_norm.weight", (512,), DType.F32),
    ],
)
def test_q4_k_m_chooses_a_type_for_each_tensor(name, shape, expected):
    assert PRESETS["Q4_K_M"].storage(name, shape) == expected
