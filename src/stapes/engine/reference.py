"""The specification of every op, in NumPy, and an executor that runs it.

Each function takes an instruction and the arrays of its operands. Weights are dequantised, and
nothing else is rounded below float32.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter

import numpy as np

from stapes.engine.executor import Executor, Stage
from stapes.engine.ops import ACTIVATIONS, Activation
from stapes.engine.program import Instruction, Matrix, Program, Tensor
from stapes.engine.storage import Array, Floats, Ints, Stored

_erf = np.vectorize(math.erf, otypes=[np.float32])

_ACTIVATE: dict[Activation, Callable[[Array], Array]] = {
    "identity": lambda x: x,
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "square": np.square,
}


def linear(
    op: Instruction, x: Floats, weight: Floats, bias: Floats | None, residual: Floats | None
) -> Array:
    y = _ACTIVATE[ACTIVATIONS[op.ints[0]]](_plus(x @ weight.T, bias))
    return _plus(op.real * y, residual)


def lookup(op: Instruction, table: Floats, ids: Ints, residual: Floats | None) -> Array:
    return _plus(table[ids[:, 0]], residual)


def layer_norm(op: Instruction, x: Floats, gain: Floats, bias: Floats) -> Array:
    unit: Array = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + op.real)
    return _plus(unit * gain, bias)


def unfold(op: Instruction, x: Floats) -> Array:
    (stride, padding), width = op.ints, op.results[0].width
    taps, padded = width // x.shape[1], np.pad(x, [(padding, padding), (0, 0)])
    starts = np.arange(0, len(padded) - taps + 1, stride)
    runs: Array = padded[starts[:, None] + np.arange(taps)]
    return runs.reshape(len(starts), width)


def memorize(op: Instruction, k: Floats, v: Floats) -> Array:
    return np.hstack([k, v])


def attend(op: Instruction, q: Floats, memory: Floats) -> Array:
    heads, memory_heads = op.ints
    k, v = np.hsplit(memory, [q.shape[1] // heads * memory_heads])
    return _attention(op, q, k, v)


def attend_history(
    op: Instruction,
    q: Floats,
    k: Floats,
    v: Floats,
    keys: Floats,
    values: Floats,
    paths: Ints,
    positions: Ints,
) -> Array:
    cells = np.take_along_axis(paths, positions, 1)[:, 0]
    keys[cells], values[cells] = k, v
    out = np.empty((len(q), op.results[0].width), np.float32)
    for row, position in enumerate(positions[:, 0]):
        past = paths[row, : position + 1]
        out[row] = _attention(op, q[row : row + 1], keys[past], values[past])
    return out


def rank(op: Instruction, logits: Floats, bias: Floats, spans: Ints) -> tuple[Array, ...]:
    count = op.results[0].width
    ids = np.full((len(spans), count), -1, np.int32)
    scores = np.full((len(spans), count), -np.inf, np.float32)
    totals = np.empty((len(spans), 1), np.float32)
    for index, (row, first, end) in enumerate(spans):
        biased = (logits[row] + bias[0])[first:end]
        best = np.argsort(-biased, kind="stable")[:count]
        best = best[biased[best] > -np.inf]
        ids[index, : len(best)], scores[index, : len(best)] = first + best, biased[best]
        totals[index] = np.logaddexp.reduce(biased.astype(np.float64))
    return ids, scores, totals


def _plus(x: Array, addend: Array | None) -> Array:
    return x if addend is None else x + addend


def _attention(op: Instruction, q: Array, k: Array, v: Array) -> Array:
    heads, key_heads = op.ints

    def split(x: Array, count: int) -> Array:  # [heads, rows, size]
        parts = x.reshape(len(x), count, x.shape[1] // count).swapaxes(0, 1)
        return parts.repeat(heads // count, 0)

    scores = op.real * split(q, heads) @ split(k, key_heads).swapaxes(1, 2)
    weights = np.exp(scores - scores.max(2, keepdims=True))
    mixed: Array = weights / weights.sum(2, keepdims=True) @ split(v, key_heads)
    return mixed.swapaxes(0, 1).reshape(len(q), op.results[0].width)


OPS: dict[str, Callable[..., Array | tuple[Array, ...]]] = {
    op.__name__: op
    for op in (attend, attend_history, layer_norm, linear, lookup, memorize, rank, unfold)
}


class ReferenceExecutor(Executor):
    """Slow, plain and exact: what the other executors are tested against."""

    name = "reference"
    threads = 1

    def matrix(self, stored: Stored) -> Matrix:
        outputs, inputs = stored.shape
        return Matrix(outputs, inputs, stored.dtype, stored.floats())

    def compile(self, program: Program) -> Stage:
        return partial(self._run, program)

    def _run(self, program: Program, *arrays: Array) -> Sequence[Array]:
        counts = program.counts(arrays)
        values: dict[Tensor, Array] = dict(zip(program.inputs, arrays, strict=True))
        last_use = {tensor: op for op in program.instructions for tensor in op.operands}
        seconds = []
        for op in program.instructions:
            start = perf_counter()
            results = OPS[op.op](op, *(x and values.get(x, x.data) for x in op.operands))
            results = results if isinstance(results, tuple) else (results,)
            values.update(zip(op.results, results, strict=True))
            for x in op.operands:
                if x and last_use[x] is op and x not in program.outputs:
                    values.pop(x, None)
            seconds.append(perf_counter() - start)
        if self.profile is not None:
            self.profile.add(program, counts, seconds)
        return [values[x] for x in program.outputs]
