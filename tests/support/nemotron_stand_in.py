"""Random weights in the layout of nemotron-speech-streaming-en-0.6b, for tests and benchmarks.

    python -m support.nemotron_stand_in FOLDER Q8_0 Q4_K_M    (from tests/; writes the full size)

The text is gibberish that follows the audio, at the token rate of speech.
"""

import itertools
import sys
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

from stapes.engine.storage import DType
from stapes.formats.quantize import quantize
from support.nemotron_reference import LEFT_CONTEXT, encode, greedy, linear, log_mel

BLANK = 1024
FRAMES_PER_SECOND = 12.5


@dataclass(frozen=True)
class Size:
    layers: int
    d_model: int
    heads: int
    d_ff: int
    channels: int
    hidden: int


SIZES = {"full": Size(24, 1024, 8, 4096, 256, 640), "tiny": Size(2, 256, 4, 512, 32, 96)}

# Preset name: (general.file_type, type of most matrices, type of attn.linear_out).
PRESETS = {
    "F32": (0, DType.F32, DType.F32),
    "F16": (1, DType.F16, DType.F16),
    "Q8_0": (7, DType.Q8_0, DType.Q8_0),
    "Q6_K": (18, DType.Q6_K, DType.Q6_K),
    "Q5_K_M": (17, DType.Q5_K, DType.Q8_0),
    "Q4_K_M": (15, DType.Q4_K, DType.Q8_0),
}


def random_weights(size, rng, use_bias):
    w = {}
    d, hidden, channels = size.d_model, size.hidden, size.channels

    def noise(std, *shape):
        return rng.standard_normal(shape, np.float32) * np.float32(std)

    def layer(name, *shape, gain=1.0, bias=use_bias):
        w[f"{name}.weight"] = noise(gain / np.sqrt(np.prod(shape[1:])), *shape)
        if bias:
            w[f"{name}.bias"] = noise(0.1, shape[0])

    def norm(name):
        w[f"{name}.weight"], w[f"{name}.bias"] = 1 + noise(0.05, d), noise(0.05, d)

    def feed_forward(block, name):
        norm(f"{block}.norm_{name}")
        layer(f"{block}.{name}.linear1", size.d_ff, d)
        layer(f"{block}.{name}.linear2", d, size.d_ff, gain=branch)

    branch = size.layers**-0.5  # keeps a deep stack from washing out the audio
    for i in (0, 2, 3, 5, 6):
        shape = (channels, 1, 1) if i in (3, 6) else (1, 3, 3)
        layer(f"enc.pre_encode.conv.{i}", channels, *shape, bias=True)
    first = w["enc.pre_encode.conv.0.weight"]
    first -= np.float32(0.9) * first.mean((2, 3), keepdims=True)  # log-mel has a large offset
    layer("enc.pre_encode.out", d, channels * 17, gain=2, bias=True)
    for b in (f"enc.blocks.{i}" for i in range(size.layers)):
        feed_forward(b, "ff1")
        norm(f"{b}.norm_attn")
        for kind, gain in {"q": 1.5, "k": 1.5, "v": 1, "out": branch, "pos": 1.5}.items():
            layer(f"{b}.attn.linear_{kind}", d, d, gain=gain, bias=use_bias and kind != "pos")
        for kind in "uv":
            w[f"{b}.attn.pos_bias_{kind}"] = noise(0.5, size.heads, d // size.heads)
        norm(f"{b}.norm_conv")
        layer(f"{b}.conv.pointwise1", 2 * d, d, 1)
        layer(f"{b}.conv.depthwise", d, 1, 9)
        layer(f"{b}.conv.pointwise2", d, d, 1, gain=branch)
        norm(f"{b}.conv.bn")
        feed_forward(b, "ff2")
        norm(f"{b}.norm_out")
    w["pred.embed.weight"] = noise(2, BLANK + 1, hidden)
    w["pred.embed.weight"][BLANK] = 0
    for n in range(2):
        w[f"pred.lstm.{n}.Wx"] = noise((1 + 2 * n) / np.sqrt(hidden), 4 * hidden, hidden)
        w[f"pred.lstm.{n}.Wh"] = noise(1 / np.sqrt(hidden), 4 * hidden, hidden)
        w[f"pred.lstm.{n}.bias"] = noise(0.1, 4 * hidden)
    layer("joint.enc", hidden, d, bias=True)
    layer("joint.pred", hidden, hidden, gain=2, bias=True)
    layer("joint.out", BLANK + 1, hidden, gain=3, bias=True)
    out = w["joint.out.weight"]
    out -= out.mean(1, keepdims=True)  # no token profits from the ReLU's positive mean
    add_pacing(w, size)
    return w


def add_pacing(w, size):
    """Hand-wire a few units so that tokens follow changes in the sound.

    A purely random transducer is either silent or repeats itself up to the symbol limit.
    Here encoder channel 0 carries the slope of one feature, LSTM unit 0 remembers whether the
    last id was even, and joint units 0 and 1 promote even ids on a rise after an odd one and
    odd ids on a fall after an even one. Which id wins is left to the random weights.
    """
    conv = f"enc.blocks.{size.layers - 1}.conv"
    halves = w[f"{conv}.pointwise1.weight"].reshape(2, size.d_model, -1)
    halves[:, 1] = halves[:, 0]
    w[f"{conv}.depthwise.weight"][:2, 0] = np.outer([1, -1], [0, 0, 0, 0, 0, 0, -1, 0, 1])
    w[f"{conv}.bn.weight"][:2], w[f"{conv}.bn.bias"][:2] = 1, 0
    w[f"{conv}.pointwise2.weight"][0, :2, 0] = 8, -8
    w["pred.embed.weight"][:BLANK, 0] = np.arange(BLANK) % 2 == 0
    for p in ("pred.lstm.0", "pred.lstm.1"):
        w[f"{p}.Wx"][:: size.hidden] = w[f"{p}.Wh"][:: size.hidden] = 0
        w[f"{p}.Wx"][2 * size.hidden, 0] = 20
        w[f"{p}.bias"][:: size.hidden] = 10, -10, -10, 10
    for name, gain in (("joint.enc", 6), ("joint.pred", -128)):
        w[f"{name}.weight"][:2] = w[f"{name}.weight"][:, 0] = 0
        w[f"{name}.weight"][:2, 0] = gain, -gain
    w["joint.pred.bias"][:2] = -97.5  # 128 * tanh(1), the size of the LSTM unit's output
    w["joint.out.weight"][:, :2] = 0
    w["joint.out.weight"][0:BLANK:2, 0] = w["joint.out.weight"][1:BLANK:2, 1] = 1


def babble(rng, syllables=60):
    """Return buzzy 200 ms syllables, each with its own pitch, spectrum and loudness."""
    n, parts = 3200, []
    for _ in range(syllables):
        source = 0.03 * rng.standard_normal(n) + (np.arange(n) % rng.integers(60, 160) == 0)
        shape = np.interp(
            np.linspace(0, 15, n // 2 + 1), range(16), rng.normal(-0.3 * np.arange(16))
        )
        voice = np.fft.irfft(np.fft.rfft(source) * np.exp(shape)) * np.hanning(n)
        parts.append(voice / voice.std() * 10 ** rng.uniform(-3, -0.7))
    return np.concatenate(parts) + 1e-3 * rng.standard_normal(n * syllables)


def calibrate(w, pcm, tokens_per_second, xscaling):
    """Standardise the joint's acoustic input, then bisect the blank bias to the token rate.

    Measured values are rounded, so that the file does not depend on the BLAS in use.
    """
    encoded = encode(w, log_mel(pcm), xscaling=xscaling)
    w["joint.enc.weight"] *= np.float32(np.round(1 / (encoded - encoded.mean(0)).std(), 1))
    offset = linear(w, "joint.enc", encoded).mean(0)
    w["joint.enc.bias"] -= np.round(offset, 2).astype(np.float32)
    bias = w["joint.out.bias"]
    bias[BLANK] = 32
    for step in 16 * 0.5 ** np.arange(8):
        rate = len(greedy(w, encoded)) * FRAMES_PER_SECOND / len(encoded)
        bias[BLANK] += step if rate > tokens_per_second else -step


def make_weights(size="tiny", use_bias=False, xscaling=False, tokens_per_second=4.5):
    rng = np.random.default_rng(0)
    w = random_weights(SIZES[size], rng, use_bias)
    if xscaling:  # as training would, so that the blocks still matter
        for part in ("weight", "bias"):
            w[f"enc.pre_encode.out.{part}"] /= np.float32(np.sqrt(SIZES[size].d_model))
    calibrate(w, babble(rng), tokens_per_second, xscaling)
    return w


def storage_type(name, tensor, preset):
    _, main, attention_out = PRESETS[preset]
    if "pointwise" in name and preset != "F32":
        return DType.F16
    if tensor.ndim != 2 or "pos_bias" in name:
        return DType.F32
    kind = attention_out if "linear_out" in name else main
    return DType.Q8_0 if tensor.shape[1] % kind.block_size else kind


def vocabulary():
    syllables = [
        "".join(s) for s in itertools.product("bdfghklmnprstvwz", "aeiou", ["", *"lmnrst"])
    ]
    pieces = [mark + s for s in syllables for mark in ("▁", "")]
    return ["<unk>", *pieces[: BLANK - 7], "▁", ".", ",", "?", "'", "▁I", "<blank>"]


def metadata(size, preset):
    """Return the header in file order. Plain ints are uint32; np.int32 marks signed keys."""
    groups = {
        "general": {
            "name": "Nemotron Speech Streaming EN (random weights)",
            "file_type": PRESETS[preset][0],
            "languages": ["en"],
        },
        "stt": {
            "variant": "nemotron-speech-streaming-en-0.6b",
            "capability.streaming": True,
            "parakeet.head_kind": "rnnt",
        },
        "stt.parakeet.encoder": {
            "n_layers": size.layers,
            "d_model": size.d_model,
            "n_heads": size.heads,
            "d_ff": size.d_ff,
            "conv_kernel": 9,
            "subsampling_factor": 8,
            "subsampling_channels": size.channels,
            "pos_emb_max_len": 5000,
            "use_bias": False,
            "xscaling": False,
            "att_context_left": np.int32(LEFT_CONTEXT),
            "att_context_right": np.int32(13),
            "att_context_style": "chunked_limited",
            "conv_context_left": np.int32(8),
            "conv_context_right": np.int32(0),
            "conv_norm_type": "layer_norm",
            "att_context_size_choices": [70, 13, 70, 6, 70, 1, 70, 0],
            "streaming.pre_encode_cache_size": np.int32(9),
            "streaming.drop_extra_pre_encoded": np.int32(2),
            "streaming.sampling_frames_first": np.int32(1),
        },
        "stt.parakeet.predictor": {"hidden": size.hidden, "n_layers": 2, "vocab": BLANK + 1},
        "stt.parakeet.joint": {"hidden": size.hidden, "num_extra_outputs": 0, "activation": "relu"},
        "stt.frontend": {
            "type": "mel",
            "num_mels": 128,
            "sample_rate": 16000,
            "n_fft": 512,
            "win_length": 400,
            "hop_length": 160,
            "window": "hann",
            "normalize": "none",
            "dither": 1e-5,
            "pre_emphasis": 0.97,
            "f_min": 0.0,
            "f_max": 8000.0,
        },
        "tokenizer.ggml": {
            "model": "bpe",
            "unknown_token_id": 0,
            "blank_token_id": BLANK,
            "tokens": vocabulary(),
            "scores": [0.0, *(-float(i) for i in range(BLANK - 1)), 0.0],
            "token_type": [2, *[1] * (BLANK - 1), 3],
        },
    }
    return {f"{prefix}.{k}": v for prefix, group in groups.items() for k, v in group.items()}


def write_gguf(path, w, preset="F32", size="tiny", changes=None):
    """`changes` replaces settings, by the ends of their keys. None removes one."""
    header = metadata(SIZES[size], preset)
    header["stt.parakeet.encoder.use_bias"] = "enc.blocks.0.ff1.linear1.bias" in w
    for end, value in (changes or {}).items():
        header |= dict.fromkeys([key for key in header if key.endswith(end)] or [end], value)
    writer = gguf.GGUFWriter(path, "parakeet")
    add = {
        str: writer.add_string,
        bool: writer.add_bool,
        int: writer.add_uint32,
        np.int32: writer.add_int32,
        float: writer.add_float32,
        list: writer.add_array,
    }
    for key, value in header.items():
        if value is not None:
            add[type(value)](key, value)
    for name, tensor in w.items():
        kind = storage_type(name, tensor, preset)
        data = quantize(tensor, kind).data.reshape(*tensor.shape[:-1], -1)
        writer.add_tensor(name, data, raw_dtype=gguf.GGMLQuantizationType(kind))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


if __name__ == "__main__":
    full = make_weights("full")
    for name in sys.argv[2:]:
        print(write_gguf(Path(sys.argv[1], f"nemotron-stand-in-{name}.gguf"), full, name, "full"))
