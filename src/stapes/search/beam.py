"""Beam search and sampling over any autoregressive decoder. A beam of 1 is greedy search."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from stapes.engine.sequences import Job
from stapes.engine.storage import Floats
from stapes.errors import not_numbers
from stapes.search.keywords import Keywords, Match

MAX_BEAMS = 32
_SAMPLED_FROM = 16  # the likeliest tokens; the long tail holds only nonsense

# A keyword can promote this many more tokens, if they are within this many nats of the best.
_PROMOTABLE, _REACH = 24, 10.0

Tokens = tuple[int, ...]


class Candidate(NamedTuple):
    token: int
    log_probability: float


class Decoder(Protocol):
    def branch(self, parents: Sequence[int], tokens: Sequence[int]) -> Job[Floats]:
        """Make sequence i the old sequence parents[i] plus tokens[i]. Returns their logits."""


class Rules(Protocol):
    """What a model allows next, and what it makes of the logits."""

    @property
    def end(self) -> int: ...

    def candidates(
        self, logits: Floats, histories: Sequence[Tokens], count: int
    ) -> list[list[Candidate]]:
        """The `count` likeliest allowed tokens after each history, best first."""


class Hypothesis(NamedTuple):
    tokens: Tokens = ()  # without the end token
    log_probability: float = 0.0  # with it
    finished: bool = False
    log_probabilities: tuple[float, ...] = ()  # of each token
    boost: float = 0.0  # from keywords
    match: Match = Match()

    def then(self, candidate: Candidate, end: int, keywords: Keywords | None = None) -> Hypothesis:
        (token, odds), match, gain = candidate, self.match, 0.0
        if keywords:
            match, gain, _ = keywords.close(match) if token == end else keywords.step(match, token)
        tokens = self.tokens if token == end else (*self.tokens, token)
        each, boost = (*self.log_probabilities, odds), self.boost + gain
        return Hypothesis(tokens, self.log_probability + odds, token == end, each, boost, match)

    @property
    def score(self) -> float:
        """Log probability per token, which does not favour stopping early."""
        return self.log_probability / max(len(self.tokens), 1)

    @property
    def boosted_score(self) -> float:
        return (self.log_probability + self.boost) / max(len(self.tokens), 1)


_EMPTY = Hypothesis()


def beam_search(
    decoder: Decoder,
    logits: Floats,
    rules: Rules,
    beams: int,
    give_up: Callable[[Tokens], bool],
    keywords: Keywords | None = None,
    opening: Hypothesis = _EMPTY,
) -> Job[Hypothesis]:
    """Search on from one row of logits until `beams` hypotheses have finished, as Whisper does.

    `give_up` sees the leading tokens after each step, and must say yes before the decoder is full.
    The decoder has already read the tokens of `opening`.
    """
    live, finished, end = [opening], list[Hypothesis](), rules.end
    while True:
        # One more than `beams`, so that the beam stays full if a hypothesis ends.
        offers = _candidates(rules, logits, live, beams + 1 + (_PROMOTABLE if keywords else 0))
        parents, children = list[int](), list[Hypothesis]()
        for _, parent, candidate in sorted(_ranked(live, offers, beams, end, keywords)):
            child = live[parent].then(candidate, end, keywords)
            if child.finished:
                finished.append(child)
            else:
                parents.append(parent)
                children.append(child)
                if len(children) == beams:
                    break
        live = children
        if len(finished) >= beams or not live:
            return max(finished[:beams], key=lambda hypothesis: hypothesis.boosted_score)
        if give_up(live[0].tokens):
            return max([*finished, live[0]], key=lambda hypothesis: hypothesis.boosted_score)
        logits = yield from decoder.branch(parents, [child.tokens[-1] for child in live])


def _ranked(
    live: list[Hypothesis],
    offers: list[list[Candidate]],
    beams: int,
    end: int,
    keywords: Keywords | None,
) -> Iterator[tuple[float, int, Candidate]]:
    """(cost, parent, candidate), where the least cost is the best."""
    for parent, (hypothesis, row) in enumerate(zip(live, offers, strict=True)):
        so_far, match = hypothesis.log_probability + hypothesis.boost, hypothesis.match
        for place, candidate in enumerate(row):
            token, odds = candidate
            if keywords:
                if place > beams and odds < row[0].log_probability - _REACH:
                    break
                odds += (
                    keywords.close(match) if token == end else keywords.step(match, token)
                ).gain
            yield -so_far - odds, parent, candidate


def sample(
    decoder: Decoder,
    logits: Floats,
    rules: Rules,
    temperature: float,
    give_up: Callable[[Tokens], bool],
) -> Job[Hypothesis]:
    """Draw one hypothesis. The seed is fixed, so the same audio always gives the same text."""
    random, hypothesis = np.random.default_rng(round(1000 * temperature)), Hypothesis()
    while True:
        (offers,) = _candidates(rules, logits, [hypothesis], _SAMPLED_FROM)
        scores = np.array([offer.log_probability for offer in offers]) / temperature
        drawn = offers[int(np.argmax(scores + random.gumbel(size=len(offers))))]
        hypothesis = hypothesis.then(drawn, rules.end)
        if hypothesis.finished or give_up(hypothesis.tokens):
            return hypothesis
        logits = yield from decoder.branch([0], [drawn.token])


def _candidates(
    rules: Rules, logits: Floats, live: Sequence[Hypothesis], count: int
) -> list[list[Candidate]]:
    offers = rules.candidates(logits, [hypothesis.tokens for hypothesis in live], count)
    if not any(offers):
        raise not_numbers()
    return offers
