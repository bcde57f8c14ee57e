"""A FastConformer (Rekesh et al., 2023) and its transducer head, loaded from a checkpoint."""

from __future__ import annotations

import numpy as np

from stapes.audio.mel import FrontEnd, mel_filters
from stapes.engine.ops import Linear, Ops
from stapes.engine.program import Program
from stapes.engine.storage import Floats
from stapes.models.blocks import FeedForward, Weights
from stapes.models.fastconformer.blocks import ConformerBlock, Convolution, SelfAttention
from stapes.models.fastconformer.context import ChunkedContext, Context, load_filters
from stapes.models.fastconformer.settings import FFT_SIZE, WINDOW, Settings
from stapes.models.pieces import Pieces
from stapes.models.subsampler import Halving, Subsampler
from stapes.models.transducer import Lstm, Predictor, TransducerHead

_LOG_FLOOR = 2**-24


class FastConformer:
    """The compiled stages of one checkpoint. It holds no state, so threads may share it."""

    def __init__(self, weights: Weights) -> None:
        self.settings = size = Settings.read(weights.checkpoint)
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


def _record_encoder(weights: Weights, size: Settings, inputs: int) -> Program:
    """(features, runs, *rings) -> (encoded, projected). Weights load in the order of their use."""
    ops, scale = Ops("encoder"), size.width**0.5 if size.xscaling else 1.0
    first = weights.linear("enc.pre_encode.out", size.width, inputs)
    x = ops.label("enc.pre_encode.out", ops.linear(ops.input("rows", inputs), first, scale=scale))
    context = ChunkedContext(weights, size, ops)
    for i in range(size.layers):
        x = _load_block(weights, size, f"enc.blocks.{i}", context)(ops, x, f"enc.block.{i}")
    projected = ops.linear(x, weights.linear("joint.enc", size.joint_width, size.width))
    return ops.finish(ops.label("enc.final", x), projected)


def _load_subsampler(weights: Weights, size: Settings) -> Subsampler:
    name, channels = "enc.pre_encode.conv.{}".format, size.channels
    stages = [Halving(load_filters(weights, name(0), channels, 3, 3))]
    for i in (2, 5):
        pointwise = weights.linear(name(i + 1), channels, channels, 1, 1)
        stages.append(Halving(load_filters(weights, name(i), channels, 3, 3), pointwise))
    return Subsampler(weights.executor, stages, size.bands, padding=2, activation="relu")


def _load_block(weights: Weights, size: Settings, block: str, context: Context) -> ConformerBlock:
    width = size.width

    def linear(name: str, *shape: int) -> Linear:
        return weights.linear(f"{block}.{name}", *shape, bias=size.use_bias)

    def feed_forward(name: str) -> FeedForward:
        norm = weights.norm(f"{block}.norm_{name}", width)
        up = linear(f"{name}.linear1", size.hidden, width)
        return FeedForward(norm, up, linear(f"{name}.linear2", width, size.hidden), "silu", 0.5)

    def attention() -> SelfAttention:
        norm = weights.norm(f"{block}.norm_attn", width)
        q, k, v, out = (linear(f"attn.linear_{x}", width, width) for x in ("q", "k", "v", "out"))
        return SelfAttention(norm, q, k, v, out, context.attention(f"{block}.attn"))

    def convolution() -> Convolution:
        return Convolution(
            weights.norm(f"{block}.norm_conv", width),
            linear("conv.pointwise1", 2 * width, width, 1),
            context.depthwise(f"{block}.conv"),
            linear("conv.pointwise2", width, width, 1),
        )

    parts = feed_forward("ff1"), attention(), convolution(), feed_forward("ff2")
    return ConformerBlock(*parts, weights.norm(f"{block}.norm_out", width))


def _load_predictor(weights: Weights, size: Settings) -> Predictor:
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
