"""Greedy search over a transducer, which can stop after any frame and carry on later."""

from __future__ import annotations

from collections.abc import Iterator
from math import exp
from typing import NamedTuple

import numpy as np

from stapes.engine.storage import Floats
from stapes.errors import not_numbers
from stapes.models.transducer import TransducerHead
from stapes.search.ranking import Ranker, Span

MAX_SYMBOLS = 10  # on one frame, as in NeMo

# Most frames are blank and leave the prediction as it is, so the joint tries several at once.
_FRAMES_AT_ONCE = 4


class Emission(NamedTuple):
    token: int
    frame: int
    probability: float


class TransducerSearch:
    def __init__(self, head: TransducerHead, ranker: Ranker) -> None:
        self._head, self._ranker, self._blank = head, ranker, head.vocabulary - 1
        self._bias = np.zeros((1, head.vocabulary), np.float32)
        self._prediction, *self._state = head.start
        self._frames = 0

    def advance(self, frames: Floats) -> Iterator[Emission]:
        """Consume the next frames. Tokens are never revised."""
        row = symbols = 0
        while row < len(frames):
            ahead = frames[row : row + _FRAMES_AT_ONCE]
            for token, probability in self._choices(ahead):
                if token != self._blank:
                    yield Emission(token, self._frames + row, probability)
                    ids = np.array([[token]], np.int32)
                    self._prediction, *self._state = self._head.predict(ids, *self._state)
                    symbols += 1
                if token == self._blank or symbols == MAX_SYMBOLS:
                    row, symbols = row + 1, 0
                if token != self._blank:
                    break  # the other choices were made with the old prediction
        self._frames += len(frames)

    def _choices(self, frames: Floats) -> Iterator[tuple[int, float]]:
        (logits,) = self._head.join(frames, self._prediction)
        spans = [Span(row, 0, self._head.vocabulary) for row in range(len(frames))]
        for best, total in self._ranker(logits, self._bias, spans, 1):
            if not best or total != total:
                raise not_numbers()
            yield best[0][0], exp(best[0][1] - total)
