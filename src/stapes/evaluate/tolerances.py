"""How far a tensor may be from the one that it is checked against."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import inf, nan
from pathlib import Path

import numpy as np

from stapes.engine.storage import Array
from stapes.errors import OptionError, first_line

MAX_FILE_BYTES = 1 << 20

_STREAMED = re.compile(r"stream\.chunk\.\d+\.(\w+?)(?:_\d+)?")


@dataclass(frozen=True)
class Limit:
    max_abs: float = inf
    mean_abs: float = inf
    relative: float = inf  # the root mean square of the error, over that of the expected values


UNLISTED = Limit(max_abs=1e-3, mean_abs=1e-4)  # as in transcribe.cpp


@dataclass(frozen=True)
class Row:
    name: str
    error: Limit
    limit: Limit
    problem: str = ""  # why there is no error to show

    @property
    def passed(self) -> bool:
        e, most = self.error, self.limit
        return (
            e.max_abs <= most.max_abs
            and e.mean_abs <= most.mean_abs
            and e.relative <= most.relative
        )


@dataclass(frozen=True)
class Tolerances:
    listed: Mapping[str, Limit]
    otherwise: Limit

    @classmethod
    def read(cls, path: Path) -> Tolerances:
        """A JSON object from names to {"max_abs", "mean_abs"}. Keys starting with _ are notes."""
        try:
            with path.open("rb") as file:
                if len(data := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
                    raise ValueError("it is over the limit of 1 MiB")
            entries = json.loads(data)
            if not isinstance(entries, dict):
                raise ValueError("it is not a JSON object")
            listed = {k: _limit(k, entry) for k, entry in entries.items() if not k.startswith("_")}
        except (OSError, ValueError, OverflowError, RecursionError) as error:
            raise OptionError(
                f"Cannot read the tolerances {path}: {first_line(error)}. "
                'Write them as {"enc.final": {"max_abs": 0.01, "mean_abs": 0.001}}.'
            ) from error
        return cls(listed, UNLISTED)

    def check(self, pairs: Iterable[tuple[str, Array, Array]]) -> list[Row]:
        """A row for each (name, ours, expected), and one for each listed tensor that is missing."""
        rows = [self._compare(*pair) for pair in pairs]
        seen = {name for row in rows for name in (row.name, kind(row.name))}
        missing = [(name, limit) for name, limit in self.listed.items() if name not in seen]
        return rows + [Row(name, Limit(nan, nan, nan), limit, "missing") for name, limit in missing]

    def _compare(self, name: str, ours: Array, expected: Array) -> Row:
        limit = self.listed.get(name) or self.listed.get(kind(name), self.otherwise)
        if ours.squeeze().shape != expected.squeeze().shape:
            return Row(name, Limit(nan, nan, nan), limit, f"{ours.shape}, not {expected.shape}")
        with np.errstate(all="ignore"):
            misses = np.abs(ours.squeeze().astype(np.float64) - expected.squeeze())
            size, spread = (float(np.linalg.norm(x.astype(np.float64))) for x in (expected, misses))
        relative = spread and (spread / size if size else inf)
        return Row(name, Limit(float(misses.max()), float(misses.mean()), relative), limit)


def kind(name: str) -> str:
    """A streaming dump's name without its chunk and its layer."""
    return streamed[1] if (streamed := _STREAMED.fullmatch(name)) else name


def _limit(name: str, entry: object) -> Limit:
    given = {k: v for k, v in entry.items() if k[:1] != "_"} if isinstance(entry, dict) else {}
    numbers = all(type(value) in (int, float) and value >= 0 for value in given.values())
    if not given or not numbers or given.keys() - {"max_abs", "mean_abs"}:
        raise ValueError(f"{name!r} must give max_abs or mean_abs, as numbers from 0 up")
    bounds = {"max_abs": UNLISTED.max_abs, "mean_abs": UNLISTED.mean_abs} | given
    return Limit(float(bounds["max_abs"]), float(bounds["mean_abs"]))
