"""The state of an autoregressive decoder: a tree of token sequences over one set of caches."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stapes.engine.executor import Stage
from stapes.engine.storage import Array, Floats, Ints

_FIRST_CELLS = 256


class Sequences:
    """Sequences of equal length, which fork without copying: each lists the cells of its past.

    `step` takes (tokens, positions, paths, *caches, *context) and gives a row of logits for each
    token. There is a cache [cells, width] for each of `cache_widths`.
    """

    def __init__(
        self, step: Stage, longest: int, cache_widths: Sequence[int], context: Sequence[Array]
    ) -> None:
        self._step, self._context = step, context
        self._caches = [np.empty((_FIRST_CELLS, width), np.float32) for width in cache_widths]
        self._paths = np.zeros((1, longest), np.int32)
        self._cells = 0
        self.length = 0

    def extend(self, tokens: Sequence[int]) -> Floats:
        """Append tokens to the only sequence in one pass. Returns the logits after each."""
        positions = np.arange(self.length, self.length + len(tokens), dtype=np.int32)
        self._paths[0, positions] = self._new_cells(len(tokens))
        self.length += len(tokens)
        return self._run(tokens, positions, self._paths.repeat(len(tokens), 0))

    def branch(self, parents: Sequence[int], tokens: Sequence[int]) -> Floats:
        """Make sequence i the old sequence parents[i] plus tokens[i]. Returns their logits."""
        self._paths = self._paths.take(parents, 0)
        self._paths[:, self.length] = self._new_cells(len(tokens))
        self.length += 1
        return self._run(tokens, np.full(len(tokens), self.length - 1, np.int32), self._paths)

    def rewind(self, length: int) -> None:
        """Go back to the first `length` tokens, all of which `extend` must have added."""
        self._paths = self._paths[:1]
        self._cells = self.length = length

    def _new_cells(self, count: int) -> Ints:
        first = self._cells
        self._cells += count
        for index, cache in enumerate(self._caches):
            if self._cells > len(cache):
                size = _FIRST_CELLS << (self._cells // _FIRST_CELLS).bit_length()
                self._caches[index] = np.empty((size, cache.shape[1]), np.float32)
                self._caches[index][:first] = cache[:first]
        return np.arange(first, self._cells, dtype=np.int32)

    def _run(self, tokens: Sequence[int], positions: Ints, paths: Ints) -> Floats:
        ids = np.array(tokens, np.int32)[:, None]
        return self._step(ids, positions[:, None], paths, *self._caches, *self._context)[0]
