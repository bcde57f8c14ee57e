import numpy as np

from stapes.engine.passes import Passes
from stapes.search.beam import Candidate

END = 0


class Toy:
    """A decoder and its rules: `odds(history)` gives the weight of each next token."""

    end = END

    def __init__(self, odds):
        self.odds, self.histories = odds, [()]

    def logits(self):
        odds = np.array([self.odds(history) for history in self.histories], float)
        with np.errstate(divide="ignore"):
            return np.log(odds / odds.sum(1, keepdims=True))

    def branch(self, parents, tokens):
        self.histories = [(*self.histories[p], t) for p, t in zip(parents, tokens, strict=True)]
        yield from ()  # it needs no pass
        return self.logits()

    def candidates(self, logits, histories, count):
        assert list(histories) == self.histories
        return [
            [Candidate(int(t), row[t]) for t in np.argsort(-row)[:count] if row[t] > -np.inf]
            for row in logits
        ]


def finish(job):
    return Passes(None).finish(job)
