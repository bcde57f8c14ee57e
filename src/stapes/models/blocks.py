"""Layers that several models share, and the loader that builds them from a checkpoint."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from stapes.engine.executor import Executor
from stapes.engine.ops import Activation, Linear, Norm, Ops
from stapes.engine.program import Matrix, Tensor
from stapes.engine.storage import DType, Floats, Stored
from stapes.formats.checkpoint import Checkpoint


@dataclass(frozen=True)
class FeedForward:
    """x + scale * down(activation(up(norm(x))))."""

    norm: Norm
    up: Linear
    down: Linear
    activation: Activation
    scale: float = 1.0

    def __call__(self, ops: Ops, x: Tensor) -> Tensor:
        h = ops.linear(ops.norm(x, self.norm), self.up, activation=self.activation)
        return ops.linear(h, self.down, scale=self.scale, residual=x)


@dataclass(frozen=True)
class Weights:
    """Moves tensors from a checkpoint to an executor. Each must have the shape asked for."""

    checkpoint: Checkpoint
    executor: Executor
    exact: bool = False  # whether to compute in float32, whatever the file holds

    @cached_property
    def quantised(self) -> bool:
        """In such a file, convolutions are floats only because GGUF cannot quantise their shape."""
        blocks = (info.dtype.block_size > 1 for info in self.checkpoint.tensors.values())
        return not self.exact and any(blocks)

    def floats(self, name: str, *shape: int) -> Floats:
        return self.checkpoint.tensor(name, *shape).floats()

    def constant(self, name: str, *shape: int) -> Tensor:
        return self.executor.constant(self.floats(name, *shape))

    def matrix(self, name: str, outputs: int, inputs: int, *ones: int) -> Matrix:
        """`ones` are the further axes of a pointwise convolution."""
        stored = self.checkpoint.tensor(name, outputs, inputs, *ones)
        stored = Stored.of(stored.floats()) if self.exact else stored
        compact = self.quantised and stored.dtype == DType.F16
        return self.executor.matrix(replace(stored, shape=(outputs, inputs)), compact)

    def linear(self, name: str, outputs: int, inputs: int, *ones: int, bias: bool = True) -> Linear:
        weight = self.matrix(f"{name}.weight", outputs, inputs, *ones)
        return Linear(weight, self.constant(f"{name}.bias", outputs) if bias else None)

    def convolution(self, name: str, outputs: int, inputs: int, taps: int) -> Linear:
        """A convolution over rows, as the layer to apply to the result of `Ops.unfold`."""
        kernel = self.floats(f"{name}.weight", outputs, inputs, taps)
        compact = self.quantised and inputs == outputs  # not the first, which reads the spectrum
        rows = kernel.swapaxes(1, 2).reshape(outputs, -1)
        weight = self.executor.matrix(Stored.of(rows), compact)
        return Linear(weight, self.constant(f"{name}.bias", outputs))

    def norm(self, name: str, width: int) -> Norm:
        return Norm(self.constant(f"{name}.weight", width), self.constant(f"{name}.bias", width))
