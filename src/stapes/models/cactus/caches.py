"""How a decoder step reaches earlier tokens: its KV caches, convolution caches and token ids.

Whistle's beams fork, and Needle has one long sequence, so each lays these out in its own way. Each
method declares the cache that it needs as the stage's next argument.
"""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from stapes.engine.batcher import CELLS, CONV_CELLS
from stapes.engine.ops import CausalKVCache, Filters, KVCache, Ngrams, Ops, Ring, TokenCache
from stapes.engine.program import Tensor
from stapes.engine.storage import DType


class Caches(ABC):
    """Declares a step's first three arguments: tokens, positions, and paths as in `KVCache`."""

    def __init__(self, ops: Ops, path_length: int) -> None:
        self._ops = ops
        self.tokens = ops.input("rows", 1, DType.I32)
        self.positions = ops.input("rows", 1, DType.I32)
        self._paths = ops.input("rows", path_length, DType.I32)
        self._path_ends = self.positions  # where in its path each row's own cell is

    def hash(self, ngrams: Ngrams) -> Tensor:
        """Return each engram table's row for the n-gram that ends at each token."""
        past = TokenCache(self._cache(self.tokens), self._paths, self._path_ends)
        return self._ops.hash_ngrams(self.tokens, past, ngrams)

    @abstractmethod
    def convolve(self, x: Tensor, taps: Tensor, dilation: int = 1) -> Tensor:
        """Return the sum of taps[j] times the x of j * `dilation` positions back."""

    @abstractmethod
    def attend(self, q: Tensor, k: Tensor, v: Tensor, heads: int, span: int) -> Tensor:
        """Append k and v to the KV cache, and attend to it."""

    def _cache(self, like: Tensor) -> Tensor:
        return self._ops.input(CELLS.name, like.width, like.dtype)


class BeamCaches(Caches):
    """For short sequences that fork, as `Batcher` gives them. They attend to all of their past.

    Convolutions reach only a few tokens back. Their caches have paths of their own, as the next
    argument, so that a host short of memory can use their cells again sooner.
    """

    def __init__(self, ops: Ops, path_length: int) -> None:
        super().__init__(ops, path_length)
        self._conv_paths = ops.input("rows", path_length, DType.I32)

    def convolve(self, x: Tensor, taps: Tensor, dilation: int = 1) -> Tensor:
        cache = self._ops.input(CONV_CELLS.name, x.width)
        past = TokenCache(cache, self._conv_paths, self.positions)
        return self._ops.convolve_cached(x, taps, past, dilation)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, heads: int, span: int) -> Tensor:
        cache = KVCache(self._cache(k), self._cache(v), self._paths, self.positions)
        return self._ops.attend_cached(q, k, v, cache, heads)


class SequenceCaches(Caches):
    """For one long sequence, whose cells are its positions. Convolutions keep a small ring buffer.

    Its paths hold only the last few positions. Three more arguments follow them: each row's place
    in its path, the run of `Ring`, and the positions of `CausalKVCache`.
    """

    def __init__(self, ops: Ops, path_length: int, window: int, kv_type: DType = DType.F32) -> None:
        super().__init__(ops, path_length)
        self._kv_type = kv_type
        self._path_ends, self._window = ops.input("rows", 1, DType.I32), window
        self._run, self._kv_positions = ops.input(1, 4, DType.I32), ops.input(1, 2, DType.I32)

    def convolve(self, x: Tensor, taps: Tensor, dilation: int = 1) -> Tensor:
        # `convolve_causal` wants the earliest tap first and has no dilation: zeros fill the gaps.
        reach = (taps.fixed_rows - 1) * dilation
        kernel = np.zeros((max(reach, 1) + 1, x.width), np.float32)
        latest_first = kernel[::-1]
        latest_first[: reach + 1 : dilation] = taps.data
        ring = Ring(self._ops.input(len(kernel) - 1, x.width), self._run)
        filters = Filters(replace(taps, rows=len(kernel), data=kernel))
        return self._ops.convolve_causal(x, filters, ring)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, heads: int, span: int) -> Tensor:
        keys, values = (self._ops.input(CELLS.name, x.width, self._kv_type) for x in (k, v))
        cache = CausalKVCache(keys, values, self._kv_positions, span, self._window)
        return self._ops.attend_causal(q, k, v, cache, heads)
