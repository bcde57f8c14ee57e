"""What the host works out for the ops of a stream, from the runs that it is given."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from stapes.engine.program import Rows, Tensor
from stapes.engine.storage import Array, DType
from stapes.errors import EngineError


@dataclass
class Journal:
    """The rows that one run adds to all the rings of one shape, side by side.

    Rings stay on the device. The host updates its copies from this, so that it could go on alone.
    """

    length: int  # of a stream's ring
    kept: Tensor  # (row, cell) of each
    entries: Tensor
    rings: list[Tensor] = field(default_factory=list)

    @classmethod
    def of(cls, length: int, width: int, rings: int) -> Journal:
        rows = Rows(f"kept {length}")
        return cls(length, Tensor(rows, 2, DType.I32), Tensor(rows, rings * width))

    def find_kept(self, places: Array, ring_rows: int) -> Array:
        slot, position, top, end, _ = places.T
        frames = position + np.arange(len(places)) - top
        if len(places) and (slot.max() + 1) * self.length > ring_rows:
            raise EngineError("A stream's slot lies outside its rings.")
        rows = np.flatnonzero(frames + self.length >= end)
        return np.stack([rows, (slot * self.length + frames % self.length)[rows]], 1, dtype="i4")


def find_places(runs: Array, rows: int) -> Array:
    """For each row, the `Place` of places.wgsl."""
    slot, position, count, chunk = runs.T
    if runs.min(initial=0) < 0 or count.sum() != rows or not chunk.all():
        raise EngineError("The runs of the streams do not match their rows.")
    places = [slot, position, count.cumsum() - count, position + count, chunk]
    return np.stack(places, 1, dtype="i4").repeat(count, 0)
