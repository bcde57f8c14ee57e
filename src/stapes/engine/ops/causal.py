"""Causal attention over the KV cache of one long sequence, and attention pooling."""

from dataclasses import dataclass

from stapes.engine.ops.attention import AttentionOps
from stapes.engine.program import Tensor
from stapes.engine.storage import DType
from stapes.errors import EngineError

KEY_BLOCK = 64

_ANY_DISTANCE = 1 << 30


@dataclass(frozen=True)
class CausalKVCache:
    """One layer's KV cache, with a row for each position, and its sliding windows.

    The rows of `keys` are used in whole blocks of KEY_BLOCK, and each block is stored transposed.
    Both are float32, or both float16.
    """

    keys: Tensor  # updated in place
    values: Tensor  # updated in place
    positions: Tensor  # [1, 2]: the first row's position, and the length of the prefix
    span: int = 0  # if not 0, a token sees only keys fewer than this many positions back
    window: int = 0  # the same, except that the prefix always stays visible


class CausalOps(AttentionOps):
    def attend_causal(
        self, q: Tensor, k: Tensor, v: Tensor, cache: CausalKVCache, heads: int
    ) -> Tensor:
        """Append k and v to the cache, then attend from each row to itself and earlier rows."""
        dtype = DType.F16 if cache.keys.dtype == DType.F16 else DType.F32
        self._expect(cache.keys, cache.keys.rows, k.width, dtype)
        self._expect(cache.values, cache.keys.rows, v.width, dtype)
        self._expect(cache.positions, 1, 2, DType.I32)
        shape = self._kv_heads(k, v, q.rows, heads)
        limits = (n if n > 0 else _ANY_DISTANCE for n in (cache.span, cache.window))
        operands = (k, v, cache.keys, cache.values, cache.positions)
        return self._attention("attend_causal", q, shape, operands, *limits)

    def pool_rows(self, x: Tensor, probes: Tensor, pools: Tensor, first: int) -> None:
        """Add x to each probe's running mean, weighted by softmax(probe . row / sqrt(width)).

        The probes own the rows of `pools` from `first` on. Such a row starts as zeros, and holds
        the weighted sum, the sum of the weights, and the highest score, as in an online softmax.
        """
        self._expect(x, x.rows, x.width)
        self._expect(probes, probes.fixed_rows, x.width)
        self._expect(pools, pools.fixed_rows, x.width + 2)
        if not 0 <= first <= pools.fixed_rows - probes.fixed_rows:
            raise EngineError(f"{self._name}: there are too few pools from {first} on.")
        self._record("pool_rows", (), (x, probes, pools), (first,), x.width**-0.5)
