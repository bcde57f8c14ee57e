"""Beam search and sampling over any autoregressive decoder. A beam of 1 is greedy search."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from stapes.engine.storage import Floats
from stapes.errors import not_numbers

MAX_BEAMS = 32
_SAMPLED_FROM = 16  # the likeliest tokens; the long tail holds only nonsense

Tokens = tuple[int, ...]


class Candidate(NamedTuple):
    token: int
    log_probability: float


class Decoder(Protocol):
    def branch(self, parents: Sequence[int], tokens: Sequence[int]) -> Floats:
        """Make sequence i the old sequence parents[i] plus tokens[i]. Returns their logits."""


class Rules(Protocol):
    """What a model allows next, and what it makes of the logits."""

    @property
    def end(self) -> int: ...

    def candidates(
        self, logits: Floats, histories: Sequence[Tokens], count: int
    ) -> list[list[Candidate]]:
        """The `count` likeliest allowed tokens after each history, best first."""


@dataclass(frozen=True)
class Hypothesis:
    tokens: Tokens = ()  # without the end token
    log_probability: float = 0.0  # with it
    finished: bool = False

    def then(self, candidate: Candidate, end: int) -> Hypothesis:
        finished = candidate.token == end
        tokens = self.tokens if finished else (*self.tokens, candidate.token)
        return Hypothesis(tokens, self.log_probability + candidate.log_probability, finished)

    @property
    def score(self) -> float:
        """Log probability per token, which does not favour stopping early."""
        return self.log_probability / max(len(self.tokens), 1)


def beam_search(
    decoder: Decoder, logits: Floats, rules: Rules, beams: int, give_up: Callable[[Tokens], bool]
) -> Hypothesis:
    """Search on from one row of logits until `beams` hypotheses have finished, as Whisper does.

    `give_up` sees the leading tokens after each step, and must say yes before the decoder is full.
    """
    live, finished = [Hypothesis()], list[Hypothesis]()
    while True:
        # One more than `beams`, so that the beam stays full if a hypothesis ends.
        offers = _candidates(rules, logits, live, beams + 1)
        ranked = sorted(
            ((parent, candidate) for parent, row in enumerate(offers) for candidate in row),
            key=lambda offer: -(live[offer[0]].log_probability + offer[1].log_probability),
        )
        parents, children = list[int](), list[Hypothesis]()
        for parent, candidate in ranked:
            child = live[parent].then(candidate, rules.end)
            if child.finished:
                finished.append(child)
            else:
                parents.append(parent)
                children.append(child)
                if len(children) == beams:
                    break
        live = children
        if len(finished) >= beams or not live:
            return max(finished[:beams], key=lambda hypothesis: hypothesis.score)
        if give_up(live[0].tokens):
            return max([*finished, live[0]], key=lambda hypothesis: hypothesis.score)
        logits = decoder.branch(parents, [child.tokens[-1] for child in live])


def sample(
    decoder: Decoder,
    logits: Floats,
    rules: Rules,
    temperature: float,
    give_up: Callable[[Tokens], bool],
) -> Hypothesis:
    """Draw one hypothesis. The seed is fixed, so the same audio always gives the same text."""
    random, hypothesis = np.random.default_rng(round(1000 * temperature)), Hypothesis()
    while True:
        (offers,) = _candidates(rules, logits, [hypothesis], _SAMPLED_FROM)
        scores = np.array([offer.log_probability for offer in offers]) / temperature
        drawn = offers[int(np.argmax(scores + random.gumbel(size=len(offers))))]
        hypothesis = hypothesis.then(drawn, rules.end)
        if hypothesis.finished or give_up(hypothesis.tokens):
            return hypothesis
        logits = decoder.branch([0], [drawn.token])


def _candidates(
    rules: Rules, logits: Floats, live: Sequence[Hypothesis], count: int
) -> list[list[Candidate]]:
    offers = rules.candidates(logits, [hypothesis.tokens for hypothesis in live], count)
    if not any(offers):
        raise not_numbers()
    return offers
