"""What `Model` asks of each family of models."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter
from typing import Literal

from stapes.audio import SAMPLE_RATE
from stapes.audio.source import Tape
from stapes.engine.storage import Floats
from stapes.errors import OptionError
from stapes.search.keywords import Keywords
from stapes.transcription.results import Segment, Timings, Token, Transcript, Word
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
    keywords: tuple[str, ...] = ()


class Transcriber(ABC):
    name: str
    languages: list[str]
    _kept: tuple[tuple[str, ...], Keywords] | None = None

    @abstractmethod
    def transcribe(self, tape: Tape, options: Options) -> Transcript: ...

    @abstractmethod
    def embed(self, tape: Tape) -> Floats: ...

    @abstractmethod
    def spelling(self, token: int) -> bytes: ...

    def automaton(self, keywords: tuple[str, ...]) -> Keywords | None:
        """The last one is kept, since a list is usually used again."""
        kept = self._kept
        if keywords and (kept is None or kept[0] != keywords):
            kept = self._kept = keywords, Keywords(keywords, self.spelling)
        return kept[1] if keywords and kept else None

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
    _prompt_ms: float = 0.0  # decoding before the first token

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
            self._prompt_ms = self._ms["decode"] + running

    def transcript(
        self,
        text: str,
        language: str,
        samples: int,
        segments: list[Segment],
        words: list[Word],
        tokens: list[Token],
    ) -> Transcript:
        searching_ms = self._ms["decode"] - self._prompt_ms
        rate = 1000 * self.tokens / searching_ms if self.tokens else 0.0
        timings = Timings(self._ms["mel"], self._ms["encode"], self._ms["decode"])
        duration = samples / SAMPLE_RATE
        return Transcript(
            text, language, duration, segments, words, tokens, self.first_token_ms, rate, timings
        )
