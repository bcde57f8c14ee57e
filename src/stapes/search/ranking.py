"""Reduces rows of logits to the few tokens that a search needs to see."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stapes.engine.executor import Executor, Stage
from stapes.engine.ops import Ops
from stapes.engine.storage import DType, Floats


class Span(NamedTuple):
    """The tokens from `first` up to but not including `end`, in one row of logits."""

    row: int
    first: int
    end: int


class Ranked(NamedTuple):
    best: list[tuple[int, float]]  # (token, logit), best first
    total: float  # the log of the sum of exp(logit) over the whole span


class Ranker:
    def __init__(self, executor: Executor, vocabulary: int) -> None:
        self._executor, self.vocabulary = executor, vocabulary
        self._stages: dict[int, Stage] = {}

    def __call__(
        self, logits: Floats, bias: Floats, spans: Sequence[Span], count: int
    ) -> list[Ranked]:
        """The `count` best of logits + bias in each span. A bias of -inf forbids a token."""
        if count not in self._stages:
            ops, width = Ops("search"), self.vocabulary
            inputs = ops.input("rows", width), ops.input(1, width), ops.input("spans", 3, DType.I32)
            self._stages[count] = self._executor.compile(ops.finish(*ops.rank(*inputs, count)))
        results = self._stages[count](logits, bias, np.array(spans, np.int32))
        return [
            Ranked([pair for pair in zip(ids, scores, strict=True) if pair[0] >= 0], total)
            for ids, scores, (total,) in zip(*(x.tolist() for x in results), strict=True)
        ]
