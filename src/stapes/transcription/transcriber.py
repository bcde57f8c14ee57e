"""What `Model` asks of each family of models."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter
from typing import Literal

from stapes.audio.source import Tape
from stapes.engine.storage import Floats
from stapes.errors import OptionError
from stapes.transcription.results import Timings, Transcript
from stapes.transcription.stream import Stream


@dataclass(frozen=True)
class Options:
    """None is the model's own default. A model refuses what it does not offer."""

    languages: list[str]
    translate: bool = False
    beams: int | None = None
    segment_timestamps: bool = False
    word_timestamps: bool = False
    lookahead: int | None = None  # in encoder frames


class Transcriber(ABC):
    name: str
    languages: list[str]

    @abstractmethod
    def transcribe(self, tape: Tape, options: Options) -> Transcript: ...

    @abstractmethod
    def embed(self, tape: Tape) -> Floats: ...

    def stream(self, options: Options) -> Stream:
        raise OptionError(f"{self.name} cannot stream. Use nemotron, or transcribe the whole.")

    def refuse(self, **options: object) -> None:
        for name, asked in options.items():
            if asked:
                raise OptionError(f"{self.name} does not offer {name}. Leave it out.")


Step = Literal["mel", "encode", "decode"]


@dataclass
class Stopwatch:
    """The time that one transcription has spent computing, not waiting for audio."""

    tokens: int = 0
    first_token_ms: float = 0.0
    _ms: dict[Step, float] = field(default_factory=lambda: {"mel": 0, "encode": 0, "decode": 0})
    _since: float | None = None

    @contextmanager
    def timing(self, step: Step) -> Iterator[None]:
        self._since = since = perf_counter()
        try:
            yield
        finally:
            self._ms[step] += 1000 * (perf_counter() - since)
            self._since = None

    def note_first_token(self) -> None:
        if not self.first_token_ms:
            running = 1000 * (perf_counter() - self._since) if self._since else 0
            self.first_token_ms = sum(self._ms.values()) + running

    @property
    def tokens_per_second(self) -> float:
        return 1000 * self.tokens / self._ms["decode"] if self.tokens else 0.0

    @property
    def timings(self) -> Timings:
        return Timings(self._ms["mel"], self._ms["encode"], self._ms["decode"])
