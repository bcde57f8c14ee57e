"""Ops of a decoder whose rows are the next tokens of one long sequence."""

from __future__ import annotations

from dataclasses import dataclass

from stapes.engine.ops.attention import AttentionOps
from stapes.engine.program import Heads, Instruction, Tensor
from stapes.engine.storage import DType
from stapes.errors import EngineError

KEY_BLOCK = 64

_ANY_DISTANCE = 1 << 30


@dataclass(frozen=True)
class Causal:
    """One layer's keys and values, a row for each position, and which of them a token sees.

    The rows of `keys` are used in whole blocks of KEY_BLOCK, and each block is stored transposed.
    """

    keys: Tensor  # updated in place
    values: Tensor  # updated in place
    place: Tensor  # [1, 2]: the first row's position, and the length of the prefix
    span: int = 0  # if not 0, only keys fewer than this many positions back
    window: int = 0  # likewise, but the prefix is exempt


class CausalOps(AttentionOps):
    def attend_causal(self, q: Tensor, k: Tensor, v: Tensor, past: Causal, heads: int) -> Tensor:
        """Add k and v to the caches, then let each row attend to itself and to what came before."""
        for x, cache in ((k, past.keys), (v, past.values)):
            self._expect(x, q.rows, x.width)
            self._expect(cache, past.keys.rows, x.width)
        self._expect(past.place, 1, 2, DType.I32)
        shape = Heads(heads, self._split(k.width, heads), self._split(v.width, heads))
        reaches = (n if n > 0 else _ANY_DISTANCE for n in (past.span, past.window))
        operands = (k, v, past.keys, past.values, past.place)
        return self._attention("attend_causal", q, shape, operands, *reaches)

    def pool_rows(self, x: Tensor, probes: Tensor, pools: Tensor, first: int) -> None:
        """Add x to each probe's running mean, weighted by softmax(probe . row / sqrt(width)).

        The probes own the rows of `pools` from `first` on. Such a row starts as zeros, and holds
        the weighted sum, the sum of the weights, and the score that has a weight of 1.
        """
        self._expect(x, x.rows, x.width)
        self._expect(probes, probes.count({}), x.width)
        self._expect(pools, pools.count({}), x.width + 2)
        if not 0 <= first <= pools.count({}) - probes.count({}):
            raise EngineError(f"{self._name}: there are too few pools from {first} on.")
        operands, scale = (x, probes, pools), x.width**-0.5
        self._instructions.append(Instruction("pool_rows", (), operands, (first,), scale))
