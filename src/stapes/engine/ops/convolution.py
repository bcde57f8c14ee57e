"""Ops that look at neighbouring rows of one recording."""

from __future__ import annotations

from dataclasses import dataclass

from stapes.engine.ops.recorder import ACTIVATIONS, Activation, Recorder
from stapes.engine.program import Tensor, strided
from stapes.engine.storage import DType


@dataclass(frozen=True)
class Filters:
    """A convolution that treats each channel alone."""

    taps: Tensor  # [taps, channels], the earliest first
    bias: Tensor | None = None  # [1, channels]


class ConvolutionOps(Recorder):
    def unfold(self, x: Tensor, taps: int, *, stride: int = 1, padding: int = 0) -> Tensor:
        """Lay each run of `taps` rows side by side, which turns a convolution into `linear`."""
        self._expect(x, x.rows, x.width)
        out = Tensor(strided(x.rows, taps - 2 * padding, stride), taps * x.width)
        return self._record("unfold", out, (x,), (stride, padding))

    def power_spectrum(self, hops: Tensor, window: Tensor, roots: Tensor) -> Tensor:
        """Of a frame starting at each row. `roots` is [cosines; sines] of -2 pi k / FFT size."""
        self._expect(hops, hops.rows, hops.width)
        self._expect(window, 1, min(window.width, roots.width))
        self._expect(roots, 2, roots.width)
        frames = strided(hops.rows, -(-window.width // hops.width), 1)
        out = Tensor(frames, self._split(roots.width, 2) + 1)
        return self._record("power_spectrum", out, (hops, window, roots))

    def convolve(
        self,
        x: Tensor,
        taps: Tensor,
        bias: Tensor | None = None,
        *,
        activation: Activation = "identity",
    ) -> Tensor:
        """Convolve each channel over the rows, centred, with zeros beyond the ends."""
        self._expect(x, x.rows, x.width)
        self._expect(taps, taps.count({}), x.width)
        self._expect(bias, 1, x.width)
        out, ints = Tensor(x.rows, x.width), (ACTIVATIONS.index(activation),)
        return self._record("convolve", out, (x, taps, bias), ints)

    def convolve_halving(
        self,
        x: Tensor,
        filters: Filters,
        bounds: Tensor,
        *,
        bands: int,
        padding: int,
        activation: Activation = "identity",
    ) -> Tensor:
        """A 3 x 3 convolution of stride 2 over rows of [bands, channels], or of [bands, 1].

        Bands get `padding` zeros before them and one after. Rows are not padded, but those outside
        `bounds`, which is (first, end), count as zeros.
        """
        channels = filters.taps.width
        inputs = 1 if x.width == bands else channels
        self._expect(x, x.rows, bands * inputs)
        self._expect(filters.taps, 9, channels)
        self._expect(filters.bias, 1, channels)
        self._expect(bounds, 1, 2, DType.I32)
        out = Tensor(strided(x.rows, 3, 2), (bands + padding) // 2 * channels)
        operands, ints = (x, filters.taps, filters.bias, bounds), (inputs, padding)
        return self._record(
            "convolve_halving", out, operands, (*ints, ACTIVATIONS.index(activation))
        )
