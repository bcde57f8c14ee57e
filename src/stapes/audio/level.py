"""Judging a recording by its loudness: its level, whether it holds anything, and its pauses."""

from __future__ import annotations

from math import ceil

import numpy as np

from stapes.audio import SAMPLE_RATE
from stapes.engine.storage import Array, Floats

BLOCK = 320  # samples

# The next three are the best outside fit to Whistle's closed engine.
_LEVEL = 0.1
_SPEECH_BANDS = slice(6, 58)  # 250 to 3,500 Hz, of 80 mel bands
_LEAST_RANGE_DB = 5

_PAUSE_BLOCKS = 15  # 0.3 s


def block_power(samples: Floats, block: int = BLOCK) -> Array:
    """The mean square of each whole block."""
    blocks = samples[: len(samples) // block * block].reshape(-1, block)
    power: Array = np.einsum("bi,bi->b", blocks, blocks) / block
    return power


def percentile(values: Array, share: float) -> float:
    """By nearest rank."""
    rank = max(ceil(share * len(values)) - 1, 0)
    return float(np.partition(values, rank)[rank])


def levelled(samples: Floats) -> Floats:
    """With its loud blocks at an RMS of 0.1, or the log's floor would swallow quiet speech."""
    loud = percentile(block_power(samples), 0.99) ** 0.5 if len(samples) >= BLOCK else 0
    return samples * np.float32(_LEVEL / loud) if loud > 1e-6 else samples


def is_steady(mel_power: Floats) -> bool:
    """Whether the band of speech varies too little to hold any, as in silence, hum and hiss."""
    power = mel_power[:, _SPEECH_BANDS].sum(1) + 1e-10
    return bool(percentile(power, 0.99) <= percentile(power, 0.1) * 10 ** (_LEAST_RANGE_DB / 10))


def quietest_place(samples: Floats) -> int:
    """The middle of the quietest 0.3 s in the last third, which is most often a sentence's end."""
    first = 2 * len(samples) // 3
    if len(samples) - first < SAMPLE_RATE // 2:
        return len(samples)
    sums = np.convolve(block_power(samples[first:]), np.ones(_PAUSE_BLOCKS), "valid")
    latest = len(sums) - 1 - int(sums[::-1].argmin())
    return first + (2 * latest + _PAUSE_BLOCKS) * BLOCK // 2
