"""The state of an autoregressive decoder: a tree of token sequences over one set of caches."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stapes.engine.executor import Executor, Stage, bind
from stapes.engine.memory import aligned_floats
from stapes.engine.program import Program, Rows, Tensor
from stapes.engine.storage import NUMPY_TYPES, Array, Floats, Ints

_FIRST_CELLS = 256


class Sequences:
    """Sequences of equal length, which fork without copying: each lists the cells of its past.

    `step` takes (tokens, positions, paths, *caches, *context), and gives a row of logits, or of
    whatever else it computes, for each token. There is a cache [cells, width] for each of `caches`.
    """

    def __init__(
        self, step: Stage, longest: int, caches: Sequence[Tensor], context: Sequence[Array]
    ) -> None:
        self._step, self._context, self._forms = step, context, caches
        self._caches: list[Array] = []
        self._allocate(_FIRST_CELLS)
        self._paths = np.zeros((1, longest), np.int32)
        self._cells = 0
        self.length = 0

    def extend(self, tokens: Sequence[int]) -> Floats:
        """Append tokens to the only sequence in one pass. Returns the logits after each."""
        return self.read(tokens)[0]

    def read(self, tokens: Sequence[int]) -> Sequence[Array]:
        """`extend`, with all of the step's outputs."""
        positions = np.arange(self.length, self.length + len(tokens), dtype=np.int32)
        self._paths[0, positions] = self._new_cells(len(tokens))
        self.length += len(tokens)
        return self._run(tokens, positions, self._paths.repeat(len(tokens), 0))

    def branch(self, parents: Sequence[int], tokens: Sequence[int]) -> Floats:
        """Make sequence i the old sequence parents[i] plus tokens[i]. Returns their logits."""
        self._paths = self._paths.take(parents, 0)
        self._paths[:, self.length] = self._new_cells(len(tokens))
        self.length += 1
        return self._run(tokens, np.full(len(tokens), self.length - 1, np.int32), self._paths)[0]

    def rewind(self, length: int) -> None:
        """Go back to the first `length` tokens, all of which `extend` must have added."""
        self._paths = self._paths[:1]
        self._cells = self.length = length

    def _new_cells(self, count: int) -> Ints:
        first = self._cells
        self._cells += count
        if self._cells > len(self._caches[0]):
            self._allocate(_FIRST_CELLS << (self._cells // _FIRST_CELLS).bit_length())
        return np.arange(first, self._cells, dtype=np.int32)

    def _allocate(self, cells: int) -> None:
        """One block for all the caches, which also keeps what they held."""
        block, grown = aligned_floats(cells, sum(x.width for x in self._forms)).reshape(-1), []
        for form in self._forms:
            own, block = block[: cells * form.width], block[cells * form.width :]
            grown.append(own.view(NUMPY_TYPES[form.dtype]).reshape(cells, form.width))
        for old, new in zip(self._caches, grown, strict=False):
            new[: len(old)] = old
        self._caches, self._bound = grown, bind(self._step, *grown, *self._context)

    def _run(self, tokens: Sequence[int], positions: Ints, paths: Ints) -> Sequence[Array]:
        return self._bound(np.array(tokens, np.int32)[:, None], positions[:, None], paths)


class Step:
    """A decoder's program, compiled, from which any number of searches can start."""

    def __init__(self, executor: Executor, program: Program) -> None:
        self.stage, self.longest = executor.compile(program), program.inputs[2].width
        self._caches = [x for x in program.inputs if x.rows == Rows("cells")]

    def start(self, context: Sequence[Array]) -> Sequences:
        return Sequences(self.stage, self.longest, self._caches, context)
