"""Finds the arguments of a call that nothing in the conversation supports."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from difflib import get_close_matches
from math import isclose
from typing import Any

from text_to_num import alpha2digit

from stapes.tools.schemas import Schema

_LANGUAGES = ("de", "en", "es", "fr", "it", "nl", "pt")  # whose numbers in words can be read
_UNITS = (1, 60, 3600, 1000, 100, 0.01)  # minutes in seconds, kilos in grams, percent as a share
_AMOUNTS = {"a": 1.0, "an": 1.0, "half": 0.5, "quarter": 0.25, "couple": 2.0, "dozen": 12.0}
_AMOUNTS |= {"single": 1.0, "double": 2.0, "triple": 3.0, "once": 1.0, "twice": 2.0}
_UNITS_SPELT = {"oz": "ounce", "lb": "pound", "kg": "kilogram", "km": "kilometre", "min": "minute"}
_WORD = re.compile(r"[^\W\d_]+")
_NUMBER = re.compile(r"\d{1,30}(?:[.,]\d{1,30})*")
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d[T ]?)?(\d\d:\d\d[\d:.+Z-]*)?")
_NEGATION = re.compile(r"\b(do not|don['\u2019]?t|never)\b(?! forget| mind)", re.IGNORECASE)


def is_negated(request: str) -> bool:
    return bool(_NEGATION.search(request))


class Evidence:
    """The words and numbers in the facts, the requests and the tools' results."""

    def __init__(self) -> None:
        self._words: set[str] = set()
        self._numbers: set[float] = set()
        self._latest = ""

    def add(self, text: str) -> None:
        self._latest = text = _folded(text)
        words = _WORD.findall(text)
        self._words.update(words, map(str.__add__, words, words[1:]))  # "bed room" for "bedroom"
        self._words.update(_UNITS_SPELT[word] for word in words if word in _UNITS_SPELT)
        self._numbers.update(_AMOUNTS[word] for word in words if word in _AMOUNTS)
        for language in _LANGUAGES:
            self._numbers.update(_numbers(alpha2digit(text, language, 0)))

    def ungrounded(self, call: Schema, schema: Schema) -> list[str]:
        """As "tool.field". A value that the schema itself supplies needs no support."""
        properties = schema.get("properties", {})
        return [
            f"{call['name']}.{key}"
            for key, value in call["arguments"].items()
            if not (_is_given(value, properties.get(key)) or self._supports(value))
        ]

    def _supports(self, value: object) -> bool:
        if isinstance(value, dict | list):
            return all(map(self._supports, value.values() if isinstance(value, dict) else value))
        if isinstance(value, str):  # a date or a time is worked out, not repeated
            return bool(_MOMENT.fullmatch(value)) or self._was_said(_folded(value))
        if isinstance(value, bool) or not isinstance(value, int | float):
            return True
        return any(isclose(abs(value), x * unit) for x in self._numbers for unit in _UNITS)

    def _was_said(self, text: str) -> bool:
        if not text.isascii() and text in self._latest:  # some scripts have no spaces
            return True
        text = alpha2digit(text, "en", 0)
        words = _WORD.findall(text)
        telling = [word for word in words if len(word) > 2] or words
        numbers = all(self._numbers & {*_numbers(x)} for x in _NUMBER.findall(text))
        return numbers and all(map(self._has_word, telling))

    def _has_word(self, word: str) -> bool:
        """Allows for another ending, and for a speech model's slip."""
        if word in self._words:
            return True
        if len(word) > 3 and any(said.startswith(word) for said in self._words):
            return True
        return len(word) > 3 and bool(get_close_matches(word, self._words, 1, 0.8))


def _is_given(value: object, schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    return schema.get("enum") == [value] or value in (schema.get("default"), schema.get("const"))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text.encode(errors="replace").decode()).casefold()


def _numbers(text: str) -> Iterator[float]:
    """Every reading: a comma may group digits, start a fraction or part two numbers."""
    for written in _NUMBER.findall(text):
        groups = re.split("[.,]", written)
        yield from map(float, groups)
        yield float("".join(groups))
        if len(groups) > 1:
            yield float(f"{''.join(groups[:-1])}.{groups[-1]}")
