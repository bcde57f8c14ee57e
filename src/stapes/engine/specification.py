"""The specification of every op, in NumPy.

Each function takes an instruction and the arrays of its operands. Weights are dequantised, and
nothing else is rounded below float32.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stapes.engine.ops import ACTIVATIONS, Activation
from stapes.engine.program import Instruction
from stapes.engine.storage import Array, Floats, Ints

_erf = np.vectorize(math.erf, otypes=[np.float32])


def _sigmoid(x: Array) -> Array:
    result: Array = np.exp(-np.logaddexp(0, -x))
    return result


_ACTIVATE: dict[Activation, Callable[[Array], Array]] = {
    "identity": lambda x: x,
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "square": np.square,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x * _sigmoid(x),
}


def linear(
    op: Instruction, x: Floats, weight: Floats, bias: Floats | None, residual: Floats | None
) -> Array:
    y = _activate(op.ints[0], _plus(x.reshape(-1, weight.shape[1]) @ weight.T, bias))
    return _plus(op.real * y.reshape(len(x), op.results[0].width), residual)


def lookup(op: Instruction, table: Floats, ids: Ints, residual: Floats | None) -> Array:
    return _plus(table[ids[:, 0]], residual)


def layer_norm(op: Instruction, x: Floats, gain: Floats, bias: Floats) -> Array:
    unit: Array = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + op.real)
    return _activate(op.ints[0], unit * gain + bias)


def add(op: Instruction, x: Floats, y: Floats) -> Array:
    return _activate(op.ints[0], x + y)


def glu(op: Instruction, x: Floats) -> Array:
    value, gate = np.hsplit(x, 2)
    return value * _sigmoid(gate)


def lstm(op: Instruction, gates: Floats, cell: Floats) -> tuple[Array, ...]:
    admit, forget, new, show = np.hsplit(gates, 4)
    kept = _sigmoid(forget) * cell + _sigmoid(admit) * np.tanh(new)
    return _sigmoid(show) * np.tanh(kept), kept


def transpose(op: Instruction, x: Floats) -> Array:
    return x.reshape(len(x), -1, op.ints[0]).swapaxes(1, 2).reshape(x.shape)


def unfold(op: Instruction, x: Floats) -> Array:
    (stride, padding), width = op.ints, op.results[0].width
    taps, padded = width // x.shape[1], np.pad(x, [(padding, padding), (0, 0)])
    starts = np.arange(0, len(padded) - taps + 1, stride)
    runs: Array = padded[starts[:, None] + np.arange(taps)]
    return runs.reshape(len(starts), width)


def convolve_halving(
    op: Instruction, x: Floats, taps: Floats, bias: Floats | None, bounds: Ints
) -> Array:
    (inputs, padding, activation), rows = op.ints, np.arange(len(x))[:, None]
    image = np.where((bounds[0, 0] <= rows) & (rows < bounds[0, 1]), x, 0)
    image = np.pad(image.reshape(len(x), -1, inputs), [(0, 0), (padding, 1), (0, 0)])
    patches = sliding_window_view(image, (3, 3), (0, 1))[::2, ::2]  # [rows, bands, inputs, 3, 3]
    y = np.einsum("rbcij,ijc->rbc", patches, taps.reshape(3, 3, -1))
    return _activate(activation, _plus(y, bias)).reshape(len(y), -1)


def convolve_causal(
    op: Instruction, x: Floats, taps: Floats, bias: Floats | None, ring: Floats, runs: Ints
) -> Array:
    out = np.empty_like(x)
    for rows, slot, position, _ in _each_run(runs):
        frames = _advance(ring, len(taps) - 1, slot, position, x[rows])
        out[rows] = np.einsum("rct,tc->rc", sliding_window_view(frames, len(taps), 0), taps)
    return _plus(out, bias)


def attend_chunks(
    op: Instruction,
    q: Floats,
    k: Floats,
    v: Floats,
    keys: Floats,
    values: Floats,
    table: Floats,
    biases: Floats,
    runs: Ints,
) -> Array:
    (heads, past, widest), out = op.ints, np.empty_like(q)
    for rows, slot, position, chunk in _each_run(runs):
        key, value = (
            _heads(_advance(ring, past, slot, position, x[rows]), heads)
            for ring, x in ((keys, k), (values, v))
        )
        j = np.arange(position - past, position + len(q[rows]))
        i = j[past:, None]
        by_content = _heads(q[rows] + biases[0], heads) @ key.mT
        by_distance = _heads(q[rows] + biases[1], heads) @ _heads(table, heads).mT
        apart = (i - j + widest - 1).clip(0, len(table) - 1)
        scores = op.real * (by_content + np.take_along_axis(by_distance, apart[None], 2))
        chunks_back = i // chunk - j // chunk
        visible = (j >= 0) & (chunks_back >= 0) & (chunks_back <= past // chunk)
        out[rows] = _mix(np.where(visible, scores, -np.inf), value)
    return out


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


def _activate(activation: int, x: Array) -> Array:
    return _ACTIVATE[ACTIVATIONS[activation]](x)


def _heads(x: Array, count: int) -> Array:
    """[heads, rows, size]"""
    return x.reshape(len(x), count, x.shape[1] // count).swapaxes(0, 1)


def _mix(scores: Array, values: Array) -> Array:
    """softmax(scores) @ values, with the heads joined again."""
    weights = np.exp(scores - scores.max(2, keepdims=True))
    return np.hstack(weights / weights.sum(2, keepdims=True) @ values)


def _attention(op: Instruction, q: Array, k: Array, v: Array) -> Array:
    heads, key_heads = op.ints
    k, v = (_heads(x, key_heads).repeat(heads // key_heads, 0) for x in (k, v))
    return _mix(op.real * _heads(q, heads) @ k.mT, v)


def _each_run(runs: Ints) -> Iterator[tuple[slice, int, int, int]]:
    top = 0
    for slot, position, rows, chunk in runs.tolist():
        if rows:
            yield slice(top, top := top + rows), slot, position, chunk


def _advance(ring: Floats, length: int, slot: int, position: int, fresh: Floats) -> Array:
    """The `length` frames before `position`, then the fresh ones, which also enter the ring."""
    times = np.arange(position - length, position + len(fresh))
    cells = slot * length + times % length
    frames = np.vstack([np.where(times[:length, None] < 0, 0, ring[cells[:length]]), fresh])
    ring[cells[length:][-length:]] = fresh[-length:]
    return frames
