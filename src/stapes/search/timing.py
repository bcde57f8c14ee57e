"""Finds when each token was spoken, from the decoder's attention to the audio."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stapes.engine.storage import Array, Ints


def standard_scores(maps: Sequence[Array], frames: int) -> Array:
    """How far each row stands out at each frame, from a map [rows, frames or more] per head.

    This is the best outside fit to Whistle's closed engine.
    """
    agreed = np.zeros((len(maps[0]), frames), np.float32)
    for weights in maps:
        centred = weights[:, :frames] - weights[:, :frames].mean(0)
        agreed += centred / (centred.std(0) + 1e-12)
    return np.nan_to_num(agreed)


def log_scores(maps: Sequence[Array], frames: int) -> Array:
    """The same, in nats below the frame's best row. It times Whisper more closely."""
    nats = np.log(np.nan_to_num(np.mean([weights[:, :frames] for weights in maps], 0)) + 1e-9)
    scores: Array = nats - nats.max(0)
    return scores


def best_path(scores: Array) -> Ints:
    """Dynamic time warping: the frame at which the best monotonic path enters each row."""
    sums = scores.cumsum(1, np.float64)
    total, entries = sums[0], []
    for row, row_sums in zip(scores[1:], sums[1:], strict=True):
        # A row is entered from the one above, at the same frame or at the frame before.
        diagonal = np.concatenate([[-np.inf], total[:-1]])
        entering = np.maximum(total, diagonal) + row - row_sums
        entries.append((entering, diagonal >= total))
        total = np.maximum.accumulate(entering) + row_sums
    starts, frame = np.zeros(len(scores), np.int32), scores.shape[1] - 1
    for index, (entering, moved_on) in reversed(list(enumerate(entries, 1))):
        starts[index] = frame = int(entering[: frame + 1].argmax())
        frame -= int(moved_on[frame])
    return starts
