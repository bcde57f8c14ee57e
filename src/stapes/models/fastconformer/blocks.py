"""A Conformer block (Gulati et al., 2020). Its context decides which frames a frame may see."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from stapes.engine.ops import Linear, Norm, Ops
from stapes.engine.program import Tensor
from stapes.models.blocks import FeedForward

Attend = Callable[[Ops, Tensor, Tensor, Tensor], Tensor]  # of q, k and v
Depthwise = Callable[[Ops, Tensor], Tensor]  # with the norm and the SiLU that follow it


@dataclass(frozen=True)
class SelfAttention:
    """x + out(attention(norm(x)))."""

    norm: Norm
    q: Linear
    k: Linear
    v: Linear
    out: Linear
    attend: Attend

    def __call__(self, ops: Ops, x: Tensor, name: str) -> Tensor:
        h = ops.label(f"{name}.in", ops.norm(x, self.norm))
        q, k, v = (ops.linear(h, layer) for layer in (self.q, self.k, self.v))
        return ops.label(name, ops.linear(self.attend(ops, q, k, v), self.out, residual=x))


@dataclass(frozen=True)
class Convolution:
    """x + down(depthwise(glu(up(norm(x)))))."""

    norm: Norm
    up: Linear
    depthwise: Depthwise
    down: Linear

    def __call__(self, ops: Ops, x: Tensor, name: str) -> Tensor:
        h = ops.label(f"{name}.in", ops.glu(ops.linear(ops.norm(x, self.norm), self.up)))
        return ops.label(name, ops.linear(self.depthwise(ops, h), self.down, residual=x))


@dataclass(frozen=True)
class ConformerBlock:
    first: FeedForward
    attention: SelfAttention
    convolution: Convolution
    second: FeedForward
    norm: Norm

    def __call__(self, ops: Ops, x: Tensor, name: str) -> Tensor:
        x = ops.label(f"{name}.ff1", self.first(ops, x))
        x = self.attention(ops, x, f"{name}.attn")
        x = self.convolution(ops, x, f"{name}.conv")
        x = ops.label(f"{name}.ff2", self.second(ops, x))
        return ops.label(f"{name}.out", ops.norm(x, self.norm))
