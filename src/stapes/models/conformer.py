"""A Conformer block (Gulati et al., 2020) that remembers its past, so that it can stream."""

from __future__ import annotations

from dataclasses import dataclass

from stapes.engine.ops import Distances, Filters, Linear, Norm, Ops, Ring
from stapes.engine.program import Tensor
from stapes.models.blocks import FeedForward


@dataclass(frozen=True)
class BlockState:
    """One block's memory of every stream."""

    keys: Ring  # already projected
    values: Ring
    gated: Ring  # the input of the depthwise convolution


@dataclass(frozen=True)
class ChunkAttention:
    """x + out(attention(norm(x))), over a frame's own chunk and the chunks before it."""

    norm: Norm
    q: Linear
    k: Linear
    v: Linear
    out: Linear
    distances: Distances
    heads: int

    def __call__(self, ops: Ops, x: Tensor, state: BlockState, name: str) -> Tensor:
        h = ops.label(f"{name}.in", ops.norm(x, self.norm))
        q, k, v = (ops.linear(h, layer) for layer in (self.q, self.k, self.v))
        mixed = ops.attend_chunks(q, k, v, state.keys, state.values, self.distances, self.heads)
        return ops.label(name, ops.linear(mixed, self.out, residual=x))


@dataclass(frozen=True)
class CausalConvolution:
    """x + down(silu(inner_norm(depthwise(glu(up(norm(x)))))))."""

    norm: Norm
    up: Linear
    depthwise: Filters
    inner_norm: Norm
    down: Linear

    def __call__(self, ops: Ops, x: Tensor, state: BlockState, name: str) -> Tensor:
        h = ops.label(f"{name}.in", ops.glu(ops.linear(ops.norm(x, self.norm), self.up)))
        h = ops.convolve_causal(h, self.depthwise, state.gated)
        h = ops.norm(h, self.inner_norm, activation="silu")
        return ops.label(name, ops.linear(h, self.down, residual=x))


@dataclass(frozen=True)
class ConformerBlock:
    first: FeedForward
    attention: ChunkAttention
    convolution: CausalConvolution
    second: FeedForward
    norm: Norm

    def __call__(self, ops: Ops, x: Tensor, state: BlockState, name: str) -> Tensor:
        x = ops.label(f"{name}.ff1", self.first(ops, x))
        x = self.attention(ops, x, state, f"{name}.attn")
        x = self.convolution(ops, x, state, f"{name}.conv")
        x = ops.label(f"{name}.ff2", self.second(ops, x))
        return ops.label(f"{name}.out", ops.norm(x, self.norm))
