"""Which tokens a speech decoder may write once its prompt is given."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stapes.engine.storage import Floats
from stapes.search.beam import Candidate, Tokens
from stapes.search.ranking import Ranker, Span


class TextRules:
    """Any of the first `pieces` tokens that is not suppressed. Those after them only prompt."""

    def __init__(
        self,
        ranker: Ranker,
        end: int,
        pieces: int,
        suppressed: Sequence[int] = (),
        suppressed_first: Sequence[int] = (),
    ) -> None:
        self.end, self._ranker, self._pieces = end, ranker, pieces
        self._bias = np.zeros((1, ranker.vocabulary), np.float32)
        self._bias[0, list(suppressed)] = -np.inf
        self._first_bias = self._bias.copy()
        self._first_bias[0, list(suppressed_first)] = -np.inf

    def candidates(
        self, logits: Floats, histories: Sequence[Tokens], count: int
    ) -> list[list[Candidate]]:
        spans = [Span(row, 0, self._pieces) for row in range(len(logits))]
        bias = self._bias if histories[0] else self._first_bias
        return [
            [Candidate(token, logit - total) for token, logit in best]
            for best, total in self._ranker(logits, bias, spans, count)
        ]
