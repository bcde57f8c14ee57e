"""Finds when each token was spoken, from the decoder's attention to the audio."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stapes.engine.storage import Array, Ints


def token_starts(maps: Sequence[Array], frames: int) -> Ints:
    """The frame at which each row takes over, from a map [rows, frames or more] for each head."""
    agreed = np.zeros((len(maps[0]), frames), np.float32)
    for weights in maps:
        centred = weights[:, :frames] - weights[:, :frames].mean(0)
        agreed += centred / (centred.std(0) + 1e-12)
    return best_path(np.nan_to_num(agreed))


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
