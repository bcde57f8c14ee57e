"""Judging a recording by its loudness: its level, and whether it holds anything."""

from __future__ import annotations

from math import ceil, sqrt

import numpy as np

from stapes.engine.storage import Array, Floats

BLOCK = 320  # samples

_FAINT = 0.01

# The next three are the best outside fit to Whistle's closed engine.
_LEVEL = 0.1
_SPEECH_BANDS = slice(6, 58)  # 250 to 3,500 Hz, of 80 mel bands
_LEAST_RANGE_DB = 5


def block_power(samples: Floats, block: int = BLOCK) -> Array:
    """The mean square of each whole block, in float64 so that the C library finds the same."""
    blocks = samples[: len(samples) // block * block].reshape(-1, block)
    power: Array = np.einsum("bi,bi->b", blocks, blocks, dtype=np.float64) / block
    return power


def percentile(values: Array, share: float) -> float:
    """By nearest rank."""
    rank = max(ceil(share * len(values)) - 1, 0)
    return float(np.partition(values, rank)[rank])


def levelled(samples: Floats) -> Floats:
    """With its loud blocks at an RMS of 0.1, or the log's floor would swallow quiet speech."""
    loud = _loudness(samples)
    return samples * np.float32(_LEVEL / loud) if loud > 1e-6 else samples


def audible(samples: Floats) -> Floats:
    """Without an offset, and levelled only if far quieter than recordings usually are."""
    centred: Floats = samples - np.float32(samples.mean(dtype=np.float64))
    return levelled(centred) if _loudness(centred) < _FAINT else centred


def _loudness(samples: Floats) -> float:
    return sqrt(percentile(block_power(samples), 0.99)) if len(samples) >= BLOCK else 0


def is_steady(mel_power: Floats) -> bool:
    """Whether the band of speech varies too little to hold any, as in silence, hum and hiss."""
    power = mel_power[:, _SPEECH_BANDS].sum(1) + 1e-10
    return bool(percentile(power, 0.99) <= percentile(power, 0.1) * 10 ** (_LEAST_RANGE_DB / 10))
