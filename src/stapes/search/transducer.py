"""Greedy search over a transducer, which can stop after any frame and carry on later.

A keyword's boost may turn the search away from the likeliest token. That starts a detour, whose
tokens are held back. If the keyword is completed they stand. If its match breaks, the search goes
back and takes the likeliest token after all, so an unfinished keyword leaves no trace.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import exp
from typing import NamedTuple

import numpy as np

from stapes.engine.storage import Array, Floats
from stapes.errors import not_numbers
from stapes.models.transducer import TransducerHead
from stapes.search.keywords import Keywords, Match, is_open
from stapes.search.ranking import Ranked, Ranker, Span

MAX_SYMBOLS = 10  # on one frame, as in NeMo

# Most frames are blank and leave the prediction as it is, so the joint tries several at once.
_FRAMES_AT_ONCE = 4

_RIVALS = 16  # tokens that a keyword can promote
_PATIENCE = 15  # frames that a detour waits for its next token


class Emission(NamedTuple):
    token: int
    frame: int
    probability: float


class _Place(NamedTuple):
    frame: int
    symbols: int  # emitted on this frame
    predictor: Sequence[Array]  # (prediction, *state)
    match: Match


class TransducerSearch:
    def __init__(
        self, head: TransducerHead, ranker: Ranker, keywords: Keywords | None = None
    ) -> None:
        self._head, self._ranker, self._keywords = head, ranker, keywords
        self._blank, self._bias = head.vocabulary - 1, np.zeros((1, head.vocabulary), np.float32)
        self._place = _Place(0, 0, head.start, Match())
        self._frames: Floats = np.empty((0, head.width), np.float32)  # those still needed
        self._first = 0
        self._fork: tuple[_Place, Emission] | None = None  # where the detour left, and what for
        self.pending: list[Emission] = []  # the detour's tokens

    def advance(self, frames: Floats, last: bool = False) -> Iterator[Emission]:
        """Consume the next frames, and yield the tokens that will never be revised."""
        self._frames = np.concatenate([self._frames, frames])
        end = self._first + len(self._frames)
        while self._place.frame < end or (last and self._fork):
            waited = self._place.frame - self.pending[-1].frame if self._fork else 0
            if self._keywords and (waited > _PATIENCE or self._place.frame == end):
                yield from self._settle(self._keywords.close(self._place.match).completed)
            elif ranked := self._next_token(1 if self._fork else _FRAMES_AT_ONCE):
                yield from self._choose(ranked)
        needed = (self._fork[0] if self._fork else self._place).frame
        self._frames, self._first = self._frames[needed - self._first :], needed

    def _next_token(self, most: int) -> Ranked | None:
        """Move past blank frames. Boosts play no part here, so they add and lose no token."""
        ahead = self._frames[self._place.frame - self._first :][:most]
        (logits,) = self._head.join(ahead, self._place.predictor[0])
        spans = [Span(row, 0, self._head.vocabulary) for row in range(len(ahead))]
        for ranked in self._ranker(logits, self._bias, spans, _RIVALS if self._keywords else 1):
            if not ranked.best or ranked.total != ranked.total:
                raise not_numbers()
            if ranked.best[0][0] != self._blank:
                return ranked
            self._place = self._place._replace(frame=self._place.frame + 1, symbols=0)
        return None

    def _choose(self, ranked: Ranked) -> Iterator[Emission]:
        place, keywords, (likeliest, *_) = self._place, self._keywords, ranked.best

        def emission(choice: tuple[int, float]) -> Emission:
            return Emission(choice[0], place.frame, exp(choice[1] - ranked.total))

        if keywords is None:
            yield self._emit(emission(likeliest))
            return
        chosen = max(
            (choice for choice in ranked.best if choice[0] != self._blank),
            key=lambda choice: choice[1] + max(keywords.step(place.match, choice[0]).gain, 0),
        )
        step = keywords.step(place.match, chosen[0])
        if self._fork and (step.completed or not keywords.continues(place.match, chosen[0])):
            if step.completed and keywords.close(place.match).completed:
                yield from self._settle(True)  # this token starts afresh, and is chosen anew
                return
            self.pending.append(self._emit(emission(chosen)))
            yield from self._settle(step.completed)
        elif self._fork or chosen is not likeliest:
            self._fork = self._fork or (place, emission(likeliest))
            self.pending.append(self._emit(emission(chosen)))
            if not is_open(step.match):
                yield from self._settle(step.completed)
        else:
            yield self._emit(emission(chosen))

    def _settle(self, completed: bool) -> Iterator[Emission]:
        fork, held, self._fork, self.pending = self._fork, self.pending, None, []
        if completed or fork is None:
            yield from held
        else:
            self._place = fork[0]
            yield self._emit(fork[1])

    def _emit(self, emission: Emission) -> Emission:
        frame, symbols, (_, *state), match = self._place
        predictor = self._head.predict(np.array([[emission.token]], np.int32), *state)
        if self._keywords:
            match = self._keywords.step(match, emission.token).match
        full, symbols = divmod(symbols + 1, MAX_SYMBOLS)
        self._place = _Place(frame + full, symbols, predictor, match)
        return emission
