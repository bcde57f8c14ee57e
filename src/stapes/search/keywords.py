"""Keyword boosting: one Aho-Corasick automaton, which every model's search feeds its tokens.

It matches what tokens spell, so a phrase is found in any letter case and however the model splits
it, and no tokenizer is needed. States and transitions are made when a search first reaches them,
so thousands of keywords cost little more than sorting them.
"""

from __future__ import annotations

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Iterable
from typing import NamedTuple

from stapes.errors import OptionError

MAX_KEYWORDS, MAX_KEYWORD_LENGTH = 100_000, 200

# In nats, for each letter: about 2 for a token. benchmarks/keywords.py measures the trade-off.
BOOST = 0.5

_BREAKS = re.compile(r"""[\s.,;:!?"()\[\]'/\-‐-‧¿¡«»、。！，：；？]+""")  # noqa: RUF001
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u3040-\u30ff\u3400-\u9fff]")
_MOST_TRANSITIONS = 200_000


class Match(NamedTuple):
    """The longest end of the text that begins a keyword."""

    text: bytes = b" "
    paid: int = 0  # its leading bytes that belong to a complete keyword, and keep their boost


class Transition(NamedTuple):
    match: Match
    gain: float  # negative where a match breaks and its boost is taken back
    completed: bool


def clean_keywords(keywords: Iterable[str] | str | None) -> tuple[str, ...]:
    """One string is a list, separated by commas or line breaks."""
    if isinstance(keywords, str):
        keywords = re.split("[,\n]", keywords)
    given = (
        list(keywords) if isinstance(keywords, Iterable) else [keywords] * (keywords is not None)
    )
    if len(given) > MAX_KEYWORDS:
        raise OptionError(f"There are {len(given):,} keywords, and the limit is {MAX_KEYWORDS:,}.")
    cleaned = []
    for number, keyword in enumerate(given, 1):
        if not isinstance(keyword, str) or len(keyword) > MAX_KEYWORD_LENGTH:
            raise OptionError(
                f"Keyword {number} must be text of up to {MAX_KEYWORD_LENGTH} characters, "
                f"not {keyword!r:.40}."
            )
        if keyword := keyword.strip():
            cleaned.append(keyword)
    return tuple(cleaned)


class Keywords:
    """`spelling` gives a token's bytes. Threads may share one automaton."""

    def __init__(self, keywords: Iterable[str], spelling: Callable[[int], bytes]) -> None:
        self._phrases = {form for keyword in keywords for form in _forms(keyword)}
        self._sorted = sorted(self._phrases)
        self._spelling = spelling
        self._transitions: dict[tuple[Match, int], Transition] = {}

    def step(self, match: Match, token: int) -> Transition:
        if (known := self._transitions.get((match, token))) is None:
            if len(self._transitions) > _MOST_TRANSITIONS:
                self._transitions.clear()
            known = self._transitions[match, token] = self._read(
                match, _fold(self._spelling(token))
            )
        return known

    def continues(self, match: Match, token: int) -> bool:
        """Whether the token only lengthens this match."""
        spelled = _fold(self._spelling(token))
        longer = match.text + (spelled.lstrip() if match.text.endswith(b" ") else spelled)
        return self.step(match, token).match.text == longer

    def close(self, match: Match) -> Transition:
        """The text ends here: a keyword that lacked only that is complete, and any other is not."""
        after, gain, completed = self._read(match, b" ")
        return Transition(Match(), gain - BOOST * _letters(after.text[after.paid :]), completed)

    def _read(self, match: Match, spelled: bytes) -> Transition:
        (text, paid), earned, completed = match, 0, False
        for byte in spelled:
            if byte == 32 and text.endswith(b" "):
                continue
            text += bytes([byte])
            while text and text != b" " and not self._begins_a_phrase(text):
                text, paid = text[1:], max(paid - 1, 0)
            start = next((i for i in range(len(text)) if text[i:] in self._phrases), None)
            if start is not None:
                earned += _letters(text[max(start, paid) :])
                paid, completed = len(text), True
        held = _letters(text[paid:]) - _letters(match.text[match.paid :])
        return Transition(Match(text, paid), BOOST * (earned + held), completed)

    def _begins_a_phrase(self, text: bytes) -> bool:
        place = bisect_left(self._sorted, text)
        return place < len(self._sorted) and self._sorted[place].startswith(text)


def is_open(match: Match) -> bool:
    """Whether it holds a boost that could still be taken back."""
    return _letters(match.text[match.paid :]) > 0


def _forms(keyword: str) -> set[bytes]:
    """Between spaces, so that only whole words match, in scripts that have spaces."""
    text = keyword if keyword.isascii() else unicodedata.normalize("NFC", keyword)
    if not (text := _BREAKS.sub(" ", text).strip()):
        return set()
    if text.isascii():
        return {f" {text.lower()} ".encode()}
    before, after = ("" if _UNSPACED.match(end) else " " for end in (text[0], text[-1]))
    # A capital that is spelled byte by byte cannot be folded, so it is listed too.
    cases = (text.lower(), text, text.title())
    return {f"{before}{case}{after}".encode(errors="replace").lower() for case in cases}


def _fold(spelled: bytes) -> bytes:
    text = spelled.decode(errors="surrogateescape")
    return _BREAKS.sub(" ", text.lower()).encode(errors="surrogateescape")


def _letters(text: bytes) -> int:
    """Not spaces, nor the second byte of a character. A three-byte one, as in Chinese, is two."""
    return sum(byte != 32 and (byte < 0x80 or byte >= 0xC0) + (byte >= 0xE0) for byte in text)
