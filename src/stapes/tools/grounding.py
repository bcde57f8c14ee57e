"""Finds the arguments of a call that nothing in the conversation supports."""

from __future__ import annotations

import re
import unicodedata
from contextlib import suppress
from datetime import timedelta
from difflib import get_close_matches
from math import isclose
from typing import Any

from pydantic import TypeAdapter
from text_to_num import alpha2digit

from stapes.tools.quantities import NUMBER, in_digits, quantities, readings
from stapes.tools.schemas import DEFINITIONS, Schema

_SHORT_FORMS = {"oz": "ounce", "lb": "pound", "kg": "kilogram", "km": "kilomet", "min": "minute"}
_SHORT_FORMS |= {"c": "celsius", "f": "fahrenheit", "mi": "mile", "tv": "television"}
_LESS = re.compile(
    r"-\d|\b(min(us)?|moins|menos?|negative|below|down|lower|less|back|decrease|reduce|ago)\b"
)
_WORD = re.compile(r"[^\W\d_]+")
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d[T ]?)?(\d?\d:\d\d[\d:.+Z-]*( ?[ap]m)?)?", re.IGNORECASE)
_NEGATION = re.compile(r"\b(do not|don['\u2019]?t|never)\b(?! forget| mind)", re.IGNORECASE)
_DURATION = TypeAdapter(timedelta)


def is_negated(request: str) -> bool:
    return bool(_NEGATION.search(request))


class Evidence:
    """The words and numbers in the facts, the requests and the tools' results."""

    def __init__(self) -> None:
        self._words: set[str] = set()
        self._numbers: set[float] = set()
        self._digits = self._latest = ""

    def add(self, text: str) -> None:
        self._latest = text = _folded(text)
        words = _words(text)
        self._words.update(words, map(str.__add__, words, words[1:]))  # "bed room" for "bedroom"
        for short, long in _SHORT_FORMS.items():
            if short in words or any(word.startswith(long) for word in words):
                self._words.update((short, long))
        for reading in in_digits(text):
            numbers = set(quantities(reading))
            self._numbers |= numbers | {-x for x in numbers if _LESS.search(reading)}
            self._digits += " " + re.sub(r"\D", "", reading)

    def ungrounded(self, call: Schema, schema: Schema) -> list[str]:
        """As "tool.field". A value that the schema itself supplies needs no support."""
        return [
            f"{call['name']}.{key}"
            for key, value in call["arguments"].items()
            if not self._supports({key: value}, schema, schema)
        ]

    def _supports(self, value: object, schema: Any, root: Schema) -> bool:
        schema = _plain(schema, root)
        given = [schema.get("default"), schema.get("const"), None]
        if isinstance(value, bool) or value in given or schema.get("enum") == [value]:
            return True
        if isinstance(value, dict):
            properties = schema.get("properties", {})
            return all(self._supports(x, properties.get(key), root) for key, x in value.items())
        if isinstance(value, list):
            return all(self._supports(item, schema.get("items"), root) for item in value)
        if isinstance(value, int | float):
            return abs(value) < 1e300 and any(isclose(value, x) for x in self._numbers)
        with suppress(ValueError):
            if re.fullmatch(r"P[\dTWDHMS.]+", str(value)):
                return self._supports(_DURATION.validate_python(value).total_seconds(), {}, root)
        rivals = {word for x in schema.get("enum", []) for word in _words(_folded(str(x)))}
        # A date or a time is worked out, not repeated.
        return bool(_MOMENT.fullmatch(str(value))) or self._was_said(_folded(str(value)), rivals)

    def _was_said(self, text: str, rivals: set[str]) -> bool:
        if not text.isascii() and text in self._latest:  # some scripts have no spaces
            return True
        words = _words(text := alpha2digit(text, "en", 0))
        telling = [word for word in words if len(word) > 2] or words
        numbers = all(self._numbers.intersection(readings(x)) for x in re.findall(NUMBER, text))
        is_dialled = len(digits := re.sub(r"\D", "", text)) > 3 and digits in self._digits
        return (numbers or is_dialled) and all(self._has_word(word, rivals) for word in telling)

    def _has_word(self, word: str, rivals: set[str]) -> bool:
        """Allows for another ending or a slip, but not for a prefix: "lock" is not "unlock"."""
        if word in self._words or {f"{word}s", word.removesuffix("s")} & (self._words - rivals):
            return True
        near = [said for said in self._words - rivals if said[:2] == word[:2] and len(word) > 3]
        return any(x.startswith(word) for x in near) or bool(get_close_matches(word, near, 1, 0.8))


def _plain(schema: Any, root: Schema) -> Schema:
    """Through a reference, and through the first choice that is not null."""
    if not isinstance(schema, dict):
        return {}
    choices = (
        x for x in schema.get("anyOf", []) if isinstance(x, dict) and x.get("type") != "null"
    )
    schema = next(choices, {}) | schema
    _, key, name = schema.get("$ref", "//").split("/", 2)
    target = root[key][name] if key in DEFINITIONS else {}
    return dict(target | schema if isinstance(target, dict) else schema)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text.encode(errors="replace").decode()).lower()


def _words(text: str) -> list[str]:
    """Without their accents."""
    return _WORD.findall(re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text)))
