"""Nemotron Speech Streaming: a cache-aware FastConformer (Noroozi et al., 2024) and an RNN-T."""

from __future__ import annotations

import numpy as np

from stapes.audio.mel import FrontEnd, mel_filters
from stapes.engine.ops import Distances, Filters, Linear, Ops, Ring
from stapes.engine.program import Program, Tensor
from stapes.engine.storage import DType, Floats
from stapes.models.blocks import FeedForward, Weights
from stapes.models.conformer import BlockState, CausalConvolution, ChunkAttention, ConformerBlock
from stapes.models.nemotron_settings import FFT_SIZE, WINDOW, NemotronSettings
from stapes.models.pieces import Pieces
from stapes.models.subsampler import Halving, Subsampler
from stapes.models.transducer import Lstm, Predictor, TransducerHead

_LOG_FLOOR = 2**-24


class Nemotron:
    """The compiled stages of one checkpoint. It holds no state, so threads may share it."""

    def __init__(self, weights: Weights) -> None:
        self.settings = size = NemotronSettings.read(weights.checkpoint)
        self.pieces = Pieces.from_gguf(weights.checkpoint, size.vocabulary)
        executor = weights.executor
        window, filters = np.hanning(WINDOW), mel_filters(size.bands, FFT_SIZE)
        self.mel = FrontEnd(executor, window, filters, lambda ops, x: ops.logarithm(x, _LOG_FLOOR))
        self.subsampler = _load_subsampler(weights, size)
        self.encoder = executor.compile(_record_encoder(weights, size, self.subsampler.width))
        out = weights.linear("joint.out", size.vocabulary, size.joint_width)
        self.head = TransducerHead(executor, _load_predictor(weights, size), out)

    def emphasize(self, samples: Floats, previous: float = 0.0) -> Floats:
        before = np.concatenate([[previous], samples], dtype=np.float64)[:-1]
        return (samples - self.settings.pre_emphasis * before).astype(np.float32)

    def log_mel(self, emphasized: Floats, frames: int) -> Floats:
        """[frames, bands]. The samples start half a window before the first frame."""
        return self.mel(emphasized, frames)[1]


def distance_vectors(distances: range, width: int) -> Floats:
    """Sines and cosines, interleaved, of each distance in frames."""
    angles = np.outer(distances, 10000.0 ** (-np.arange(0, width, 2) / width))
    return np.stack([np.sin(angles), np.cos(angles)], 2).reshape(-1, width).astype(np.float32)


def _record_encoder(weights: Weights, size: NemotronSettings, inputs: int) -> Program:
    """(features, runs, *rings) -> (encoded, projected). Weights load in the order of their use."""
    ops, scale = Ops("encoder"), size.width**0.5 if size.xscaling else 1.0
    first = weights.linear("enc.pre_encode.out", size.width, inputs)
    x = ops.label("enc.pre_encode.out", ops.linear(ops.input("rows", inputs), first, scale=scale))
    runs, widest = ops.input("runs", 4, DType.I32), max(size.lookaheads) + 1
    distances = range(1 - widest, size.past_frames + widest)
    vectors = weights.executor.constant(distance_vectors(distances, size.width))
    for i in range(size.layers):
        rings = [Ring(ops.input(rows, size.width), runs) for rows in ("past", "past", "taps")]
        block = _load_block(weights, size, f"enc.blocks.{i}", vectors)
        x = block(ops, x, BlockState(*rings), f"enc.block.{i}")
    projected = ops.linear(x, weights.linear("joint.enc", size.joint_width, size.width))
    return ops.finish(ops.label("enc.final", x), projected)


def _load_subsampler(weights: Weights, size: NemotronSettings) -> Subsampler:
    name, channels = "enc.pre_encode.conv.{}".format, size.channels
    stages = [Halving(_load_filters(weights, name(0), channels, 3, 3))]
    for i in (2, 5):
        pointwise = weights.linear(name(i + 1), channels, channels, 1, 1)
        stages.append(Halving(_load_filters(weights, name(i), channels, 3, 3), pointwise))
    return Subsampler(weights.executor, stages, size.bands, padding=2, activation="relu")


def _load_filters(
    weights: Weights, name: str, channels: int, *taps: int, bias: bool = True
) -> Filters:
    kernel = weights.floats(f"{name}.weight", channels, 1, *taps).reshape(channels, -1)
    shift = weights.constant(f"{name}.bias", channels) if bias else None
    return Filters(weights.executor.constant(kernel.T), shift)


def _load_block(
    weights: Weights, size: NemotronSettings, block: str, vectors: Tensor
) -> ConformerBlock:
    width = size.width

    def linear(name: str, *shape: int) -> Linear:
        return weights.linear(f"{block}.{name}", *shape, bias=size.use_bias)

    def feed_forward(name: str) -> FeedForward:
        norm = weights.norm(f"{block}.norm_{name}", width)
        up = linear(f"{name}.linear1", size.hidden, width)
        return FeedForward(norm, up, linear(f"{name}.linear2", width, size.hidden), "silu", 0.5)

    def attention() -> ChunkAttention:
        norm = weights.norm(f"{block}.norm_attn", width)
        q, k, v, out = (linear(f"attn.linear_{x}", width, width) for x in ("q", "k", "v", "out"))
        distances = _load_distances(weights, size, f"{block}.attn", vectors)
        return ChunkAttention(norm, q, k, v, out, distances, size.heads)

    def convolution() -> CausalConvolution:
        return CausalConvolution(
            weights.norm(f"{block}.norm_conv", width),
            linear("conv.pointwise1", 2 * width, width, 1),
            _load_filters(weights, f"{block}.conv.depthwise", width, size.taps, bias=size.use_bias),
            weights.norm(f"{block}.conv.bn", width),
            linear("conv.pointwise2", width, width, 1),
        )

    parts = feed_forward("ff1"), attention(), convolution(), feed_forward("ff2")
    return ConformerBlock(*parts, weights.norm(f"{block}.norm_out", width))


def _load_distances(
    weights: Weights, size: NemotronSettings, name: str, vectors: Tensor
) -> Distances:
    """Only so many distances occur, so their projection is computed once, as a table."""
    executor, width = weights.executor, size.width
    projection = weights.checkpoint.tensor(f"{name}.linear_pos.weight", width, width)
    biases = [weights.floats(f"{name}.pos_bias_{x}", size.heads, width // size.heads) for x in "uv"]
    return Distances(
        executor.product(vectors, projection),
        executor.constant(np.reshape(biases, (2, width))),
        size.past_frames,
        max(size.lookaheads) + 1,
    )


def _load_predictor(weights: Weights, size: NemotronSettings) -> Predictor:
    width = size.predictor_width
    embedding = weights.matrix("pred.embed.weight", size.vocabulary, width)
    layers = [
        Lstm(
            Linear(weights.matrix(f"{name}.Wx", 4 * width, width)),
            Linear(
                weights.matrix(f"{name}.Wh", 4 * width, width),
                weights.constant(f"{name}.bias", 4 * width),
            ),
        )
        for name in (f"pred.lstm.{n}" for n in range(size.predictor_layers))
    ]
    return Predictor(embedding, layers, weights.linear("joint.pred", size.joint_width, width))
