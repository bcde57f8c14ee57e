"""Runs a model that hears a window at a time over audio of any length, in constant memory."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, groupby, pairwise
from math import log

import numpy as np

from stapes.audio.source import Tape
from stapes.audio.turns import TurnRules
from stapes.audio.windows import Window, cut_windows
from stapes.engine.executor import Stage
from stapes.engine.passes import Passes, Step
from stapes.engine.scheduler import Scheduler
from stapes.engine.sequences import Job, Request
from stapes.engine.storage import Array
from stapes.search.beam import BeamSearch
from stapes.transcription.results import Passage, Segment, Token
from stapes.transcription.stopwatch import Stopwatch
from stapes.transcription.stream import Stream
from stapes.transcription.transcriber import Blueprint, Options, Transcriber
from stapes.transcription.word_times import TimedWord, WordTimer
from stapes.transcription.words import UNSPACED_LANGUAGES, sentences, spell

# Windows that share a decoder's passes, and the rows past which more rows are no longer free.
_MOST_WINDOWS, _FREE_ROWS = 4, 10

_SHORTEST_TO_SPLIT = 4  # seconds
_MOST_DOUBTS = 2  # halvings of a window whose text merely seems incomplete
_LEAST_GAIN = 10  # characters; less is only another spelling
_LEAST_BYTES_PER_SECOND, _USUAL_BYTES_PER_SECOND = 6, 13  # of speech without pauses, in any script
_MOST_UNWRITTEN_SECONDS = 1.5
_LONGEST_PROMPT = 4  # tokens


@dataclass(frozen=True)
class Reading:
    """What a model makes of one window."""

    language: str = ""
    tokens: Sequence[Token] = ()
    complete: bool = True  # or it looped, or the text did not fit the decoder
    # When each token starts, and the last ends, in seconds of the window. It costs another pass.
    edges: Callable[[], Array] = field(default=lambda: np.zeros(1), repr=False)


class WindowedTranscriber(Transcriber):
    window_samples: int
    longest: int  # the tokens that the decoder holds
    step: Step
    search: BeamSearch

    @abstractmethod
    def check(self, options: Options) -> None:
        """Refuse what the model does not offer."""

    @abstractmethod
    def beams(self, options: Options) -> int: ...

    @abstractmethod
    def read(self, window: Window, options: Options, watch: Stopwatch) -> Job[Reading]: ...

    def passages(
        self, tape: Tape, options: Options, watch: Stopwatch, live: bool
    ) -> Iterator[Passage]:
        self.refuse(att_context_right=options.lookahead is not None)
        self.check(options)
        begun = False
        for passage in watch.each("decode", self._passages(tape, options, watch, live)):
            yield passage if begun else replace(passage, text=passage.text.lstrip())
            begun = begun or bool(passage.text)

    def stream(self, options: Options) -> Stream:
        from stapes.transcription.agreement import AgreementListener

        self.refuse(att_context_right=options.lookahead is not None)
        return Stream(AgreementListener(self, self.turn_finder(TurnRules()), options))

    def reread(
        self, window: Window, options: Options, watch: Stopwatch
    ) -> tuple[list[Passage], bool]:
        """One reading of a stream, and whether it is a sound way to go on from what is written."""

        def job() -> Job[tuple[list[Passage], bool]]:
            if not options.written:
                return (yield from self._transcribe(window, options, watch)), True
            if len(options.written) + _LONGEST_PROMPT > self.longest:  # it was read in halves
                return [], False
            reading = yield from self.read(window, options, watch)
            passage = _to_passage(window, reading, options)
            is_sound = reading.complete and len(passage.tokens) >= len(options.written)
            left = is_sound and window.speech_seconds(float(reading.edges()[-1]))
            return [passage], is_sound and left <= _MOST_UNWRITTEN_SECONDS

        return self._scheduler.run(job())

    @cached_property
    def _scheduler(self) -> Scheduler[Request, Sequence[Array]]:
        """Streams share the decoder's passes. The encoder has rows enough without."""
        return Scheduler(Passes(self.step, _MOST_WINDOWS).compute, _MOST_WINDOWS)

    def written(self, options: Options) -> list[tuple[int, float]]:
        """For a search to go on from."""
        return [(x.id, log(max(x.probability or 0, 1e-9))) for x in options.written]

    def blueprint_with(self, stages: dict[str, Stage], **numbers: Sequence[int]) -> Blueprint:
        rules = self.search.rules
        numbers |= {"end": [rules.end], "pieces": [rules.pieces], "window": [self.window_samples]}
        numbers |= {"suppressed": rules.suppressed, "suppressed_first": rules.suppressed_first}
        numbers |= {"recent_caches": self.step.recent(), "reach": [self.step.reach()]}
        return Blueprint(stages | {"step": self.step.stage(1)}, numbers)

    def _passages(
        self, tape: Tape, options: Options, watch: Stopwatch, live: bool
    ) -> Iterator[Passage]:
        frames = self.frames(tape, options.vad is None or options.vad, watch)
        windows = cut_windows(frames, self.window_samples)
        # Windows go alone until one has text. That settles the language, and shows text soonest.
        for window in windows:
            passages = Passes(self.step).finish(self._transcribe(window, options, watch))
            yield from passages
            if language := next((passage.language for passage in passages if passage.text), ""):
                options = replace(options, languages=[language])
                break
        slots = 1 if live else max(1, min(_MOST_WINDOWS, _FREE_ROWS // self.beams(options)))
        jobs = (self._transcribe(window, options, watch) for window in windows)
        yield from chain.from_iterable(Passes(self.step, slots).run(jobs))

    def _transcribe(
        self, window: Window, options: Options, watch: Stopwatch, doubts: int = 0
    ) -> Job[list[Passage]]:
        """Text that is broken off, or seems to skip speech, is tried again in two halves."""
        reading = yield from self.read(window, options, watch)
        whole = [_to_passage(window, reading, options)]
        doubtful = doubts < _MOST_DOUBTS and _skips_speech(window, reading)
        if window.seconds < _SHORTEST_TO_SPLIT or (reading.complete and not doubtful):
            return whole
        complete, parts = reading.complete, list[Passage]()
        options = replace(options, languages=[reading.language]) if whole[0].text else options
        del reading  # and its memories
        for half in window.halves():
            parts += yield from self._transcribe(half, options, watch, doubts + complete)
        gained = sum(len(part.text) for part in parts) > len(whole[0].text) + _LEAST_GAIN
        return parts if gained or not complete else whole


def _skips_speech(window: Window, reading: Reading) -> bool:
    """Whether there is too little text for the speech, or a stretch of it that no token is for."""
    written, speech = len(spell(reading.tokens).encode()), window.speech_seconds()
    if written < _LEAST_BYTES_PER_SECOND * (speech - _MOST_UNWRITTEN_SECONDS):
        return True
    if not written or not (window.among_others or written < _USUAL_BYTES_PER_SECOND * speech):
        return False  # not worth a pass
    spans = pairwise([0, *reading.edges().tolist(), window.seconds])
    long = (span for span in spans if span[1] - span[0] > _MOST_UNWRITTEN_SECONDS)
    return any(window.speech_seconds(*span) > _MOST_UNWRITTEN_SECONDS for span in long)


def _to_passage(window: Window, reading: Reading, options: Options) -> Passage:
    if not (spelled := spell(reading.tokens)):
        return Passage("", "", [], [], [], window.position)
    written = "en" if options.translate else reading.language
    text, timeline = " " * (written not in UNSPACED_LANGUAGES) + spelled, window.timeline
    asked = options.word_timestamps or options.segment_timestamps
    if not (asked or window.among_others or len(timeline.starts) > 1):
        segment = Segment(*timeline.place(*window.tighten(0, window.seconds)), spelled)
        return Passage(text, reading.language, [segment], [], [*reading.tokens], window.position)
    timed = WordTimer(window, written)(reading.tokens, reading.edges())
    words = [word for x in timed for word in x.words if options.word_timestamps]
    tokens = [token for x in timed for token in x.tokens]
    return Passage(text, reading.language, list(_segments(timed)), words, tokens, window.position)


def _segments(timed: list[TimedWord]) -> Iterator[Segment]:
    """Sentences, none of which reaches across a pause that was left out."""
    for _, piece in groupby((x for x in timed if x.words), lambda x: x.piece):
        run = list(piece)
        words = [x.words[0] for x in run]
        for part in sentences(words):
            text = spell([token for x in run[part] for token in x.tokens])
            yield Segment(words[part][0].start, words[part][-1].end, text)
