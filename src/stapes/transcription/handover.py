"""Parakeet, which hands a window over to Whisper if it is in a language that Parakeet lacks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import log
from statistics import fmean

from stapes.audio.source import Tape
from stapes.audio.windows import Window
from stapes.engine.sequences import Job, finished
from stapes.engine.storage import Floats
from stapes.transcription.parakeet import ParakeetTranscriber
from stapes.transcription.results import Passage
from stapes.transcription.stopwatch import Stopwatch
from stapes.transcription.transcriber import Options
from stapes.transcription.whisper import WhisperTranscriber
from stapes.transcription.windowed import Reading, WindowedTranscriber, language_of

# benchmarks/parakeet_accuracy.py measures what these hand over.
_UNSURE_LOG_PROBABILITY = -0.1  # the mean over a window's tokens
_LEAST_FOREIGN_PROBABILITY = 0.5  # that Whisper gives to the languages that Parakeet lacks


class HandoverTranscriber(WindowedTranscriber):
    """`whisper` loads it, and gives None if it cannot be had."""

    def __init__(
        self, parakeet: ParakeetTranscriber, whisper: Callable[[], WhisperTranscriber | None]
    ) -> None:
        self._parakeet, self._whisper = parakeet, whisper
        self.name, self.path, self.executor = parakeet.name, parakeet.path, parakeet.executor
        self.window_samples, self.rereading = parakeet.window_samples, parakeet.rereading
        self.detector = parakeet.detector

    def check(self, options: Options) -> None:
        self._parakeet.check(options)

    def embed(self, tape: Tape) -> Floats:
        return self._parakeet.embed(tape)

    def spellings(self) -> Sequence[bytes]:
        return self._parakeet.spellings()

    def settle_language(self, options: Options, language: str) -> Options:
        is_known = language in self._parakeet.languages
        return replace(options, languages=self._known(options) if is_known else [language])

    def transcribe_windows(
        self, windows: Iterator[Window], options: Options, watch: Stopwatch, live: bool
    ) -> Iterator[Passage]:
        for window in windows:
            passages = self.run(self.transcribe_window(window, options, watch))
            yield from passages
            options = replace(options, last_language=language_of(passages) or options.last_language)

    def read(self, window: Window, options: Options, watch: Stopwatch) -> Job[Reading]:
        return finished(self._decode(window, options, watch))

    def _decode(self, window: Window, options: Options, watch: Stopwatch) -> Reading:
        """After a window that was Whisper's, Whisper goes first, which spares Parakeet's pass."""
        known = self._known(options)
        whisper_first = not known or options.last_language not in ("", *known)
        if whisper_first and (foreign := self._if_foreign(window, options, watch)):
            return foreign
        reading = self._parakeet.decode(window, replace(options, languages=known), watch)
        if whisper_first or known == options.languages or not _is_unsure(reading):
            return reading
        return self._if_foreign(window, options, watch) or reading

    def _if_foreign(self, window: Window, options: Options, watch: Stopwatch) -> Reading | None:
        def choose(probabilities: Mapping[str, float]) -> str | None:
            foreign = {k: p for k, p in probabilities.items() if k not in self._parakeet.languages}
            if sum(foreign.values()) < _LEAST_FOREIGN_PROBABILITY:
                return None
            return max(foreign, key=foreign.__getitem__)

        if not (whisper := self._whisper()):
            return None
        return whisper.run(whisper.read_if(choose, window, options, watch))

    def _known(self, options: Options) -> list[str]:
        return [code for code in options.languages if code in self._parakeet.languages]


def _is_unsure(reading: Reading) -> bool:
    odds = [log(max(token.probability or 0, 1e-9)) for token in reading.tokens]
    return not odds or fmean(odds) < _UNSURE_LOG_PROBABILITY
