"""Cactus's Needle 3, a small language model that turns a request into tool calls.

It follows the JAX model in the package cactus-needle 3.2.8.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from stapes.engine.batcher import CELLS
from stapes.engine.executor import Executor, bind
from stapes.engine.memory import allocate_together, grow_caches
from stapes.engine.ops import Linear, Ops
from stapes.engine.ops.causal import KEY_BLOCK
from stapes.engine.program import Program, Tensor
from stapes.engine.storage import Array, DType, Floats
from stapes.errors import ModelError, not_numbers
from stapes.formats.cact import CactFile
from stapes.models.cactus.blocks import Decoder
from stapes.models.cactus.caches import SequenceCaches
from stapes.models.cactus.probe_head import ProbeHead
from stapes.models.cactus.tokenizer import CactusTokenizer
from stapes.models.cactus.weights import CactusWeights

_MAX_CONTEXT = 1 << 16
_PREFILL_ROWS = 288  # tokens in one pass; benchmarks/needle_speed.py chose it
_GROWTH = 16 * KEY_BLOCK  # the KV caches grow by multiples of this many cells
_STEP_INPUTS = 6  # those of `SequenceCaches`, which come before the step's state


class Needle:
    """The compiled stages of one file at one depth. It holds no state, so threads may share it."""

    def __init__(self, file: CactFile, executor: Executor, exact: bool, depth: int | None) -> None:
        if file.is_speech:
            raise ModelError(
                f"{file.path} holds a speech model, which cannot call tools. Use a text model, "
                "such as needle3."
            )
        weights = CactusWeights(file, executor, exact)
        self.tokenizer, self.executor = CactusTokenizer(file), executor
        self.max_tokens = file.size("longest", 4, _MAX_CONTEXT)  # the context length
        self.vocabulary = file.size("logits", 0, self.tokenizer.count) or self.tokenizer.count
        self.path_length = max([1, *file.items("engram.orders", int)])
        decoder = Decoder(weights, depth, self.max_tokens)
        self.heads = {name: ProbeHead(weights.under(name), decoder.running) for name in file.heads}
        kv_type = DType.F16 if weights.quantised else DType.F32  # each token reads all of the cache
        self.program = self._record_step(decoder, file.size("kv_window", 0), kv_type)
        self.step = executor.compile(self.program)

        ops = Ops("logits")
        logits = ops.linear(ops.input("rows", weights.width), Linear(decoder.embedding))
        self._logits = executor.compile(ops.finish(logits))

    def logits(self, outputs: Floats) -> Floats:
        """Compute logits from a step's outputs. It is a stage apart, since prefill needs few."""
        logits: Floats = self._logits(outputs)[0][:, : self.vocabulary]
        if not np.isfinite(logits).all():
            raise not_numbers()
        return logits

    def _record_step(self, decoder: Decoder, window: int, kv_type: DType) -> Program:
        """(the arguments of `SequenceCaches`, pools, *caches) -> the final norm's output."""
        ops, width = Ops("needle"), decoder.embedding.width
        caches = SequenceCaches(ops, self.path_length, window, kv_type)
        sources = len(decoder.running) + 1
        no_probes = np.empty((sources, 0, width))
        probes = np.concatenate([no_probes, *(head.probes for head in self.heads.values())], 1)
        pools = ops.input(sources * probes.shape[1], width + 2)

        def pool(source: int, x: Tensor) -> None:
            own = self.executor.constant(probes[source])
            ops.pool_rows(x, own, pools, first=source * probes.shape[1])

        x = decoder(ops, caches, watch=pool if self.heads else None)
        return ops.finish(ops.label("dec.final", x))


@dataclass(frozen=True)
class Mark:
    """A point to rewind to. The KV caches need no copy, since they are only appended to."""

    length: int
    state: Array


class Context:
    """One sequence of tokens, with its KV caches and the rest of the model's state for it."""

    def __init__(self, model: Needle) -> None:
        self._model, self.length = model, 0
        self.prefix = model.max_tokens  # the first positions, which the sliding window never drops
        self._inputs = model.program.inputs[_STEP_INPUTS:]
        # The pools and the convolutions' ring buffers have a fixed size, and share one block.
        self._state, self._fixed = allocate_together([x for x in self._inputs if x.rows != CELLS])
        self._state[:] = 0
        self._caches: list[Array] = []
        self._cells = 0

    def append(self, tokens: Sequence[int]) -> Floats:
        """Run one or more tokens. Returns the outputs of the last pass, for `Needle.logits`."""
        needed = self.length + len(tokens)
        if needed > self._cells:
            self._grow(ceil(2 * needed / _GROWTH) * _GROWTH)
        path = np.arange(self._model.path_length, dtype=np.int32)
        for first in range(0, len(tokens), _PREFILL_ROWS):
            ids = np.array(tokens[first : first + _PREFILL_ROWS], np.int32)[:, None]
            positions = np.arange(self.length, self.length + len(ids), dtype=np.int32)[:, None]
            path_ends = np.minimum(positions, len(path) - 1)
            paths = positions - path_ends + path
            run = np.array([[0, self.length, len(ids), 1]], np.int32)
            kv_positions = np.array([[self.length, self.prefix]], np.int32)
            (outputs,) = self._step(ids, positions, paths, path_ends, run, kv_positions)
            self.length += len(ids)
        return outputs

    def pools(self, head: str) -> Floats:
        """Return what a head's probes have gathered from every token so far."""
        heads = self._model.heads
        ends = np.cumsum([x.probe_count for x in heads.values()])
        by_source = self._fixed[0].reshape(len(heads[head].probes), ends[-1], -1)
        own: Floats = np.split(by_source, ends, 1)[list(heads).index(head)]
        return own

    def mark(self) -> Mark:
        return Mark(self.length, self._state.copy())

    def rewind(self, mark: Mark) -> None:
        """Forget the tokens after a mark. Later marks are then void."""
        self.length = mark.length
        self._state[:] = mark.state

    def _grow(self, cells: int) -> None:
        caches = grow_caches(self._caches, [x for x in self._inputs if x.rows == CELLS], cells)
        growing, fixed = iter(caches), iter(self._fixed)
        arrays = [next(growing if x.rows == CELLS else fixed) for x in self._inputs]
        self._step, self._caches, self._cells = bind(self._model.step, *arrays), caches, cells
