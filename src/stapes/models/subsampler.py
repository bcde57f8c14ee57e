"""Three halving convolutions that turn 10 ms mel frames into 80 ms encoder frames."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stapes.engine.executor import Executor
from stapes.engine.ops import Activation, Filters, Linear, Ops
from stapes.engine.storage import DType, Floats

FACTOR = 8  # mel frames to an encoder frame
_REACH = 15  # mel frames that one encoder frame reads
_BATCH = 16  # frames at a time, which keeps the first convolution's output in cache


@dataclass(frozen=True)
class Halving:
    """One stage: a 3 x 3 convolution of each channel, then, but for the first, a mix of them."""

    filters: Filters
    pointwise: Linear | None = None


class Subsampler:
    """Each convolution pads its input with `padding` zeros before and one after, on both axes.

    It keeps no state. A frame is computed from its own 15 mel frames, so a stream's frames are the
    same as a whole recording's, however they are grouped.
    """

    def __init__(
        self,
        executor: Executor,
        stages: Sequence[Halving],
        bands: int,
        padding: int,
        activation: Activation,
    ) -> None:
        self._padding, channels = padding, stages[0].filters.taps.width
        ops = Ops("stem")
        x = ops.label("enc.mel.in", ops.input("mel", bands))
        for stage in stages:
            x = ops.convolve_halving(
                x,
                stage.filters,
                ops.input(1, 2, DType.I32),
                bands=bands,
                padding=padding,
                activation="identity" if stage.pointwise else activation,
            )
            bands = x.width // channels
            if stage.pointwise:
                x = ops.linear(x, stage.pointwise, activation=activation, parts=bands)
        self.width = x.width
        self.stage = executor.compile(ops.finish(ops.transpose(x, channels)))

    def frames(self, mel_frames: int) -> int:
        """The encoder frames of a whole recording."""
        return mel_frames and self._lengths(mel_frames)[-1]

    def reads(self, frames: range) -> range:
        """The mel frames that these frames read, including any beyond the recording's ends."""
        first = self._starts(frames.start)[0]
        return range(first, first + FACTOR * (len(frames) - 1) + _REACH)

    def __call__(self, mel: Floats, frames: range, mel_frames: int) -> Floats:
        """[frames, channels * bands], from the `mel` that they read in a recording this long."""
        out = np.empty((len(frames), self.width), np.float32)
        for top in range(0, len(frames), _BATCH):
            batch = frames[top : top + _BATCH]
            starts = np.array(self._starts(batch.start), np.int32)[:, None, None]
            bounds = np.array([[(0, n)] for n in self._lengths(mel_frames)], np.int32) - starts
            rows = mel[FACTOR * top :][: len(self.reads(batch))]
            (out[top : top + _BATCH],) = self.stage(rows, *bounds[:-1])
        return out

    def whole(self, mel: Floats) -> Floats:
        """The frames of a whole recording."""
        frames = range(self.frames(len(mel)))
        before = -self.reads(frames).start
        padded = np.zeros((before + len(mel) + FACTOR, mel.shape[1]), np.float32)
        padded[before:-FACTOR] = mel
        return self(padded, frames, len(mel))

    def _starts(self, frame: int) -> list[int]:
        """The first row that a frame depends on, in the mel and in each stage's output."""
        return [(frame << shift) - self._padding * (2**shift - 1) for shift in (3, 2, 1, 0)]

    def _lengths(self, mel_frames: int) -> list[int]:
        lengths = [mel_frames]
        for _ in range(3):
            lengths.append((lengths[-1] + self._padding) // 2)
        return lengths
