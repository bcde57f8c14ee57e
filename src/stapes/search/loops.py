"""Recognising a decoder that repeats itself, without punishing a speaker who does."""

from __future__ import annotations

import zlib
from collections.abc import Sequence

CHECK_TOKENS = 16  # a search looks for a loop this often

_MOST_COMPRESSION = 2.4  # Whisper's own threshold; ordinary text stays near 1.5
_MOST_CHARACTERS_PER_SECOND = 25  # fast English is about 20


def is_repetitive(text: str) -> bool:
    data = text.encode()
    return len(data) > _MOST_COMPRESSION * len(zlib.compress(data))


def is_runaway(text: str, seconds: float) -> bool:
    """Whether the text repeats itself and is also more than anyone could say in the time."""
    return len(text) > _MOST_CHARACTERS_PER_SECOND * seconds and is_repetitive(text)


def cut_loop(tokens: Sequence[int]) -> Sequence[int]:
    """Keep only the first round of the longest repetition that the tokens end in."""
    keep = len(tokens)
    for period in range(1, len(tokens) // 2 + 1):
        repeated = len(tokens)
        while repeated > period and tokens[repeated - 1] == tokens[repeated - 1 - period]:
            repeated -= 1
        if len(tokens) - repeated >= period:
            keep = min(keep, repeated)
    return tokens[:keep]
