"""Which tokens Whisper may write next.

With timestamps, a window reads <t0> text <t1><t1'> text <t2> ..., and time never runs backwards.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stapes.engine.storage import Floats
from stapes.models.whisper_tokens import WhisperTokens
from stapes.search.beam import Candidate, Tokens
from stapes.search.ranking import Ranker, Span

_LATEST_FIRST_TIMESTAMP = 50  # 1 s: a later start would skip speech


class WhisperRules:
    def __init__(self, tokens: WhisperTokens, ranker: Ranker, timestamps: bool) -> None:
        self.end = tokens.end
        self._zero, self._vocabulary = tokens.first_timestamp, tokens.count
        self._ranker, self._timestamps = ranker, timestamps
        self._bias = np.zeros((1, tokens.count), np.float32)
        self._bias[0, tokens.suppressed] = -np.inf
        self._first_bias = self._bias.copy()
        self._first_bias[0, tokens.suppressed_first] = -np.inf

    def candidates(
        self, logits: Floats, histories: Sequence[Tokens], count: int
    ) -> list[list[Candidate]]:
        spans = [
            Span(row, *allowed)
            for row, history in enumerate(histories)
            for allowed in self.allowed(history)
        ]
        ranked = self._ranker(
            logits, self._bias if histories[0] else self._first_bias, spans, count
        )
        offers = []
        for text, times in zip(ranked[0::2], ranked[1::2], strict=True):
            # Probability is spread thinly over neighbouring times, so they compete as a group.
            if not text.best or times.total > text.best[0][1]:
                best, total = times.best, times.total
            else:
                best = sorted(text.best + times.best, key=lambda pair: -pair[1])[:count]
                total = float(np.logaddexp(text.total, times.total))
            offers.append([Candidate(token, logit - total) for token, logit in best])
        return offers

    def allowed(self, history: Tokens) -> tuple[tuple[int, int], tuple[int, int]]:
        """The range of text tokens (with `end`) and the range of timestamps that may follow."""
        nothing, text, zero = (0, 0), (0, self.end + 1), self._zero
        if not self._timestamps:
            return text, nothing
        if not history:
            return nothing, (zero, min(zero + _LATEST_FIRST_TIMESTAMP + 1, self._vocabulary))
        if history[-1] < zero:  # inside a segment, which must last some time
            opened = next(token for token in reversed(history) if token >= zero)
            return text, (opened + 1, self._vocabulary)
        if len(history) == 1 or history[-2] >= zero:  # a segment has just opened
            return text, nothing
        return (self.end, self.end + 1), (history[-1], self._vocabulary)
