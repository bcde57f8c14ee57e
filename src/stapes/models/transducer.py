"""The head of an RNN-T (Graves, 2012): an LSTM over the tokens, and a joint with the audio.

The joint of a TDT (Xu et al., 2023) also says how many frames each token or blank lasts.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stapes.engine.executor import Executor, Stage
from stapes.engine.ops import Linear, Ops
from stapes.engine.program import Matrix, Tensor
from stapes.engine.storage import Array, DType


@dataclass(frozen=True)
class Lstm:
    from_input: Linear
    from_hidden: Linear

    def __call__(self, ops: Ops, x: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        gates = ops.linear(hidden, self.from_hidden, residual=ops.linear(x, self.from_input))
        return ops.lstm(gates, cell)


@dataclass(frozen=True)
class Predictor:
    embedding: Matrix
    layers: Sequence[Lstm]
    out: Linear

    def __call__(self, ops: Ops, x: Tensor) -> list[Tensor]:
        """[prediction, *state], where the state is (hidden, cell) for each layer."""
        state = []
        for n, layer in enumerate(self.layers):
            x, cell = layer(ops, x, ops.input(1, x.width), ops.input(1, x.width))
            state += [ops.label(f"dec.lstm.{n}.h", x), ops.label(f"dec.lstm.{n}.c", cell)]
        return [ops.linear(x, self.out), *state]


class TransducerHead:
    """The compiled stages. The blank is the last token. A logit for each duration follows."""

    begin: Stage  # (embedding, *state) -> (prediction, *state)
    predict: Stage  # (token, *state) -> (prediction, *state)
    join: Stage  # (frames, prediction) -> logits

    def __init__(
        self, executor: Executor, predictor: Predictor, out: Linear, durations: Sequence[int] = ()
    ) -> None:
        self.durations = np.array(durations, np.int32)  # in frames; an RNN-T has none
        self.vocabulary, self.width = out.weight.count({}) - len(durations), out.weight.width
        width = predictor.embedding.width

        ops = Ops("start")
        first = ops.finish(*predictor(ops, ops.label("dec.embed", ops.input(1, width))))
        self.begin = executor.compile(first)
        self._zeros = np.zeros((len(first.inputs), 1, width), np.float32)

        ops = Ops("decoder")
        embedded = ops.lookup(predictor.embedding, ops.input(1, 1, DType.I32))
        self.predict = executor.compile(ops.finish(*predictor(ops, embedded)))

        ops, width = Ops("decoder"), out.weight.width
        joined = ops.add(ops.input("frames", width), ops.input(1, width), activation="relu")
        self.join = executor.compile(ops.finish(ops.label("dec.joint", ops.linear(joined, out))))

    @cached_property
    def start(self) -> Sequence[Array]:
        """(prediction, *state) before any token."""
        return self.begin(*self._zeros)
