"""The specification of keyword boosting: one Aho-Corasick automaton, which every search feeds.

It matches what tokens spell, so a phrase is found however the model splits it, and no tokenizer is
needed. A state is a prefix of one of the sorted phrases, so there is nothing to build, and
thousands of keywords cost little more than sorting them.
"""

from __future__ import annotations

from bisect import bisect_left
from typing import NamedTuple

from stapes.engine.storage import Ints


class Match(NamedTuple):
    """The longest end of the text that begins a keyword. All zeros is the start of a text."""

    phrase: int = 0  # from 1; 0 stands for a lone space
    length: int = 0  # the phrase's bytes that are matched
    paid: int = 0  # those that belong to a complete keyword, and keep their boost


class Transition(NamedTuple):
    match: Match
    gain: float  # negative where a match breaks and its boost is taken back
    completed: bool


class Texts:
    """Reads a result of `pack_texts`."""

    def __init__(self, words: Ints) -> None:
        self._edges, self._bytes = words[1 : words[0, 0] + 2, 0], words[words[0, 0] + 2 :].tobytes()

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __getitem__(self, index: int) -> bytes:
        return self._bytes[self._edges[index] : self._edges[index + 1]]


class Automaton:
    def __init__(self, phrases: Ints, spellings: Ints, boost: float) -> None:
        self._phrases, self._spellings, self._boost = Texts(phrases), Texts(spellings), boost

    def step(self, match: Match, token: int) -> Transition:
        return self._read(match, self._spellings[token] if self._phrases else b"")

    def close(self, match: Match) -> Transition:
        """The text ends here: a keyword that lacked only that is complete, and any other is not."""
        after, gain, completed = self._read(match, b" " if self._phrases else b"")
        return Transition(Match(), gain - self._boost * self.unpaid(after), completed)

    def continues(self, match: Match, token: int) -> bool:
        """Whether the token only lengthens this match."""
        text, spelled = self._text(match), self._spellings[token]
        longer = text + (spelled.removeprefix(b" ") if text.endswith(b" ") else spelled)
        return self._text(self.step(match, token).match) == longer

    def unpaid(self, match: Match) -> int:
        """The letters whose boost could still be taken back."""
        return _letters(self._text(match)[match.paid :])

    def _text(self, match: Match) -> bytes:
        return self._phrases[match.phrase - 1][: match.length] if match.phrase else b" "

    def _find(self, text: bytes) -> int | None:
        """The first phrase that begins with the text."""
        place = bisect_left(self._phrases, text)
        return (
            place if place < len(self._phrases) and self._phrases[place].startswith(text) else None
        )

    def _is_phrase(self, text: bytes) -> bool:
        return (place := self._find(text)) is not None and self._phrases[place] == text

    def _read(self, match: Match, spelled: bytes) -> Transition:
        text, paid, earned, completed = self._text(match), match.paid, 0, False
        for byte in spelled:
            if byte == 32 and text.endswith(b" "):
                continue
            text += bytes([byte])
            while text != b" " and self._find(text) is None:
                text, paid = text[1:], max(paid - 1, 0)
            start = next((i for i in range(len(text)) if self._is_phrase(text[i:])), None)
            if start is not None:
                earned += _letters(text[max(start, paid) :])
                paid, completed = len(text), True
        place = None if text == b" " else self._find(text)
        after = Match(0, 0, paid) if place is None else Match(place + 1, len(text), paid)
        held = self.unpaid(after) - self.unpaid(match)
        return Transition(after, self._boost * (earned + held), completed)


def _letters(text: bytes) -> int:
    """Not spaces, nor the second byte of a character. A three-byte one, as in Chinese, is two."""
    return sum(byte != 32 and (byte < 0x80 or byte >= 0xC0) + (byte >= 0xE0) for byte in text)
