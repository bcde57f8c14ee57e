"""Mel spectrograms, as a stage of the engine."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from stapes.audio import SAMPLE_RATE
from stapes.engine.executor import Executor
from stapes.engine.ops import Linear, Ops
from stapes.engine.program import Tensor
from stapes.engine.storage import Array, Floats, Stored

HOP = 160  # samples from one frame to the next


def hann_window(length: int) -> Array:
    """The periodic Hann window."""
    return np.hanning(length + 1)[:-1]


def fft_roots(size: int) -> Array:
    """The table of `Ops.power_spectrum`."""
    angles = -2 * np.pi * np.arange(size) / size
    roots: Array = np.round([np.cos(angles), np.sin(angles)], 12) + 0.0  # exact zeros on every CPU
    return roots


def mel_filters(bands: int, fft_size: int) -> Array:
    """Triangular filters [bands, bins] of equal area, on Slaney's scale, up to half the rate."""
    # The scale is linear up to 1 kHz, which is 15 mels, and gains 27 mels per factor of 6.4 above.
    growth = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2000) / growth, bands + 2)
    corners = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(growth * (mels - 15)))
    bins = np.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE)
    triangles = [corners[band : band + 3] for band in range(bands)]
    return np.array([np.interp(bins, hz, [0, 2 / (hz[2] - hz[0]), 0]) for hz in triangles])


class FrontEnd:
    """Takes the power in each mel band of the frames samples[HOP * t : HOP * t + len(window)].

    `features` records what a model makes of it.
    """

    def __init__(
        self,
        executor: Executor,
        window: Array,
        filters: Array,
        features: Callable[[Ops, Tensor], Tensor],
    ) -> None:
        self._taps, fft_size = -(-len(window) // HOP), 2 * (filters.shape[1] - 1)
        roots = executor.constant(fft_roots(fft_size))
        ops = Ops("mel")
        hops = ops.label("mel.samples", ops.input("hops", HOP))
        bins = ops.power_spectrum(hops, executor.constant(window), roots)
        power = ops.linear(bins, Linear(executor.matrix(Stored.of(filters))))
        self.stage = executor.compile(ops.finish(power, features(ops, power)))

    def __call__(self, samples: Floats, frames: int) -> Sequence[Floats]:
        """(power, features), each [frames, bands]. Samples past the end count as zeros."""
        hops = np.zeros((frames + self._taps - 1, HOP), np.float32)
        used = min(len(samples), hops.size)
        hops.reshape(-1)[:used] = samples[:used]
        return self.stage(hops)
