"""Mixes any number of channels into one, and loses the speech of none."""

from __future__ import annotations

import numpy as np

from stapes.engine.storage import Array, Floats

_MEMORY = 0.9  # the weight of all earlier blocks against the latest
_OPPOSED = -0.5  # a correlation; rooms and stereo effects stay above it


class Downmix:
    """Unlike FFmpeg's, it drops no channel as mere bass, and turns one that is wired in reverse."""

    def __init__(self, channels: int) -> None:
        self._covariance = np.zeros((channels, channels))
        self._weights: Array | None = None

    def __call__(self, block: Floats) -> Floats:
        """[samples, channels] -> [samples]"""
        centred = block - block.mean(0)
        self._covariance = _MEMORY * self._covariance + centred.T @ centred
        weights = self._signs() / block.shape[1]
        mixed: Array = block @ weights
        if self._weights is not None and not np.array_equal(weights, self._weights):
            mixed += np.linspace(1, 0, len(block)) * (block @ (self._weights - weights))
        self._weights = weights
        return mixed

    def _signs(self) -> Array:
        """Add the channels loudest first, turning each that would cancel the sum so far."""
        covariance, signs = self._covariance, np.zeros(len(self._covariance), np.float32)
        for channel in np.argsort(-covariance.diagonal(), kind="stable"):
            spread = np.sqrt(abs(covariance[channel, channel] * (signs @ covariance @ signs)))
            signs[channel] = -1 if covariance[channel] @ signs < _OPPOSED * spread else 1
        turned: Array = signs * signs[0]
        return turned
