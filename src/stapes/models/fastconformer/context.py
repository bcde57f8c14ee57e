"""The parts of a Conformer block that look across frames: attention and the depthwise convolution.

Parakeet sees a whole window at once. Nemotron sees a chunk and a cached past, so it can stream.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from stapes.engine.ops import (
    TABLE_ALIGNMENT,
    ChunkedRelativePositions,
    Ops,
    RelativePositions,
    Ring,
)
from stapes.engine.program import Matrix, Tensor
from stapes.engine.storage import DType, Floats
from stapes.models.blocks import Weights
from stapes.models.fastconformer.settings import Settings

Attend = Callable[[Ops, Tensor, Tensor, Tensor], Tensor]  # of q, k and v
Depthwise = Callable[[Ops, Tensor], Tensor]  # with the norm and the SiLU that follow it

_BATCH_NORM_EPSILON = 1e-5


class Context(ABC):
    """Attention has the relative positions of Transformer-XL (Dai et al., 2019).

    `distances` are the relative positions that can occur: a query's frame minus a key's. Their
    table is padded to a multiple of `align` rows.
    """

    def __init__(
        self, weights: Weights, config: Settings, distances: range, align: int = 1
    ) -> None:
        self._config, self._executor = config, weights.executor
        self._distances, self._align = distances, align

    @abstractmethod
    def attention(self, weights: Weights) -> Attend: ...

    @abstractmethod
    def depthwise(self, weights: Weights) -> Depthwise: ...

    @cached_property
    def _encoding(self) -> Tensor:
        encoding = positional_encoding(self._distances, self._config.width)
        return self._executor.constant(
            np.pad(encoding, [(0, -len(encoding) % self._align), (0, 0)])
        )

    def _projected_positions(self, weights: Weights) -> Tensor:
        width = self._config.width
        projection = weights.stored("linear_pos.weight", width, width)
        return weights.executor.product(self._encoding, projection)

    def _query_biases(self, weights: Weights) -> Tensor:
        width, heads = self._config.width, self._config.heads
        biases = [weights.floats(f"pos_bias_{x}", heads, width // heads) for x in "uv"]
        return weights.executor.constant(np.reshape(biases, (2, width)))


class ChunkedContext(Context):
    """A frame sees its own chunk and a cached past (Noroozi et al., 2024), so it can stream.

    It declares the stage's further inputs: the runs of `Ring`, then three ring buffers for each
    block. Those are the KV cache's keys and values, and the convolution's cache.
    """

    def __init__(self, weights: Weights, config: Settings, ops: Ops) -> None:
        self._widest = max(config.lookaheads) + 1
        super().__init__(
            weights, config, range(1 - self._widest, config.att_context_left + self._widest)
        )
        self._runs = ops.input("runs", 4, DType.I32)

    def attention(self, weights: Weights) -> Attend:
        table = weights.once("positions", lambda: self._projected_positions(weights))
        positions = ChunkedRelativePositions(
            table, self._query_biases(weights), self._config.att_context_left, self._widest
        )

        def attend(ops: Ops, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            keys, values = self._ring(ops, "past"), self._ring(ops, "past")
            return ops.attend_chunks(q, k, v, keys, values, positions, self._config.heads)

        return attend

    def depthwise(self, weights: Weights) -> Depthwise:
        config = self._config
        filters = weights.depthwise(
            "depthwise", config.width, config.kernel_size, bias=config.use_bias
        )
        norm = weights.norm("bn", config.width)  # a layer norm, despite its name

        def convolve(ops: Ops, x: Tensor) -> Tensor:
            h = ops.convolve_causal(x, filters, self._ring(ops, "taps"))
            return ops.norm(h, norm, activation="silu")

        return convolve

    def _ring(self, ops: Ops, rows: str) -> Ring:
        return Ring(ops.input(rows, self._config.width), self._runs)


class FullContext(Context):
    """A frame sees both ways, in a window of up to `frames`."""

    def __init__(self, weights: Weights, config: Settings, frames: int) -> None:
        self._reach = frames - 1
        super().__init__(weights, config, range(self._reach, -frames, -1), TABLE_ALIGNMENT)

    def attention(self, weights: Weights) -> Attend:
        config = self._config

        def pack() -> Matrix:
            projected = self._projected_positions(weights)
            return weights.executor.split_heads(projected, config.heads, compact=weights.quantised)

        table, biases = weights.once("positions", pack), self._query_biases(weights)
        positions = RelativePositions(
            table, biases, self._reach, left=config.att_context_left, right=config.lookaheads[0]
        )
        precision = DType.Q8_0 if weights.quantised else DType.F32

        def attend(ops: Ops, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            return ops.attend_relative(q, ops.pack_kv(k, v, config.heads, precision), positions)

        return attend

    def depthwise(self, weights: Weights) -> Depthwise:
        """Load the convolution with its batch norm folded in."""
        config = self._config
        gain, shift, mean, variance = (
            weights.floats(f"bn.{part}", config.width)
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        kernel = weights.floats("depthwise.weight", config.width, 1, config.kernel_size)[:, 0].T
        own = weights.floats("depthwise.bias", config.width) if config.use_bias else 0
        scale = gain / np.sqrt(variance + _BATCH_NORM_EPSILON)
        taps = weights.executor.constant(kernel * scale)
        bias = weights.executor.constant((own - mean) * scale + shift)
        return lambda ops, x: ops.convolve(x, taps, bias, activation="silu")


def positional_encoding(distances: range, width: int) -> Floats:
    """Return the sinusoidal encoding of each relative position, sines and cosines interleaved."""
    angles = np.outer(distances, 10000.0 ** (-np.arange(0, width, 2) / width))
    return np.stack([np.sin(angles), np.cos(angles)], 2).reshape(-1, width).astype(np.float32)
