"""What every network is built from: a loader of weights, and the feed-forward block.

A block loads its weights in `__init__`, and records its ops when it is called. Blocks load their
matrices in the order of their use, so that a pass reads memory from front to back.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Self, TypeVar, cast

from stapes.engine.executor import Executor
from stapes.engine.ops import Activation, Filters, Linear, Norm, Ops
from stapes.engine.program import Matrix, Tensor
from stapes.engine.storage import DType, Floats, Stored
from stapes.formats.checkpoint import Checkpoint

T = TypeVar("T", bound=Tensor)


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


class Weights:
    """Loads named tensors from a checkpoint onto an executor, and checks the shape of each.

    With `exact`, the network computes in float32, whatever the file holds. `packed` holds what an
    earlier load of the same file has made for this executor, and gains what this one makes.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        executor: Executor,
        exact: bool = False,
        packed: dict[str, Tensor] | None = None,
    ) -> None:
        self.checkpoint, self.executor, self.exact = checkpoint, executor, exact
        self._packed = {} if packed is None else packed
        # A quantised file keeps its convolutions as floats only because GGUF cannot quantise their
        # shape, so they may be rounded to int8 as they are loaded.
        in_blocks = (info.dtype.block_size > 1 for info in checkpoint.tensors.values())
        self.quantised = not exact and any(in_blocks)
        self.prefix = ""

    def under(self, name: str) -> Self:
        """Return a loader of the tensors whose names start with `name` and a dot."""
        scoped = copy(self)
        scoped.prefix += f"{name}."
        return scoped

    def once(self, name: str, make: Callable[[], T]) -> T:
        """Return the packed tensor of this name, and make it only if there is none."""
        key = self.prefix + name
        if key not in self._packed:
            self._packed[key] = make()
        return cast(T, self._packed[key])

    def stored(self, name: str, *shape: int) -> Stored:
        return self.checkpoint.tensor(self.prefix + name, *shape)

    def floats(self, name: str, *shape: int) -> Floats:
        return self.stored(name, *shape).floats()

    def constant(self, name: str, *shape: int) -> Tensor:
        return self.executor.constant(self.floats(name, *shape))

    def matrix(self, name: str, outputs: int, inputs: int, *ones: int) -> Matrix:
        """Load weights [outputs, inputs]. `ones` are a pointwise convolution's further axes."""

        def pack() -> Matrix:
            stored = self.stored(name, outputs, inputs, *ones)
            stored = Stored.of(stored.floats()) if self.exact else stored
            compact = self.quantised and stored.dtype == DType.F16
            return self.executor.matrix(replace(stored, shape=(outputs, inputs)), compact)

        return self.once(name, pack)

    def linear(self, name: str, outputs: int, inputs: int, *ones: int, bias: bool = True) -> Linear:
        weight = self.matrix(f"{name}.weight", outputs, inputs, *ones)
        return Linear(weight, self.constant(f"{name}.bias", outputs) if bias else None)

    def convolution(self, name: str, outputs: int, inputs: int, taps: int) -> Linear:
        """Load a convolution over time, as the layer to apply to the result of `Ops.unfold`."""

        def pack() -> Matrix:
            kernel = self.floats(f"{name}.weight", outputs, inputs, taps)
            compact = self.quantised and inputs == outputs  # the first reads the spectrogram
            return self.executor.matrix(
                Stored.of(kernel.swapaxes(1, 2).reshape(outputs, -1)), compact
            )

        return Linear(self.once(f"{name}.weight", pack), self.constant(f"{name}.bias", outputs))

    def depthwise(self, name: str, channels: int, *taps: int, bias: bool = True) -> Filters:
        kernel = self.floats(f"{name}.weight", channels, 1, *taps).reshape(channels, -1)
        shift = self.constant(f"{name}.bias", channels) if bias else None
        return Filters(self.executor.constant(kernel.T), shift)

    def norm(self, name: str, width: int) -> Norm:
        return Norm(self.constant(f"{name}.weight", width), self.constant(f"{name}.bias", width))
