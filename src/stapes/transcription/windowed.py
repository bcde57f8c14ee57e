"""Runs a model that hears a window at a time over audio of any length, in constant memory."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby

from stapes.audio.source import Tape
from stapes.audio.windows import Window, cut_windows
from stapes.engine.passes import Passes, Step
from stapes.engine.sequences import Job
from stapes.engine.storage import Array
from stapes.transcription.results import Passage, Segment, Token
from stapes.transcription.stopwatch import Stopwatch
from stapes.transcription.transcriber import Options, Transcriber
from stapes.transcription.word_times import TimedWord, WordTimer
from stapes.transcription.words import UNSPACED_LANGUAGES, sentences

# Windows that share a decoder's passes, and the rows past which more rows are no longer free.
_MOST_WINDOWS, _FREE_ROWS = 4, 10

_SHORTEST_TO_SPLIT = 4  # seconds
_MOST_DOUBTS = 2  # halvings of a window whose text merely seems incomplete
_LEAST_BYTES_PER_SECOND = 6  # of speech, without pauses; the usual rate is 15 in any script
_MOST_UNWRITTEN_SECONDS = 1.5


@dataclass(frozen=True)
class Phrase:
    start: float  # seconds of the window
    end: float
    tokens: list[Token]


@dataclass(frozen=True)
class Reading:
    """What a model makes of one window."""

    language: str = ""
    phrases: Sequence[Phrase] = ()
    complete: bool = True  # or it looped, or the text did not fit the decoder
    phrased: bool = False  # whether the model itself split and timed the phrases
    # When each token starts, and the last ends, in seconds of the window. It costs another pass.
    edges: Callable[[WordTimer], Array] | None = field(default=None, repr=False)


class WindowedTranscriber(Transcriber):
    window_samples: int
    step: Step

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

    def _passages(
        self, tape: Tape, options: Options, watch: Stopwatch, live: bool
    ) -> Iterator[Passage]:
        frames = self.frames(tape, options.vad is None or options.vad, watch)
        windows = cut_windows(frames, self.window_samples)
        # Windows go alone until one has text. That settles the language, and shows text soonest.
        for window in windows:
            own = replace(options, segment_timestamps=True) if window.among_others else options
            passages = Passes(self.step).finish(self._transcribe(window, own, watch))
            yield from passages
            if language := next((passage.language for passage in passages if passage.text), ""):
                options = replace(own, languages=[language])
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
        gained = sum(len(part.text) for part in parts) > len(whole[0].text)
        return parts if gained or not complete else whole


def _skips_speech(window: Window, reading: Reading) -> bool:
    times = [0, *(t for x in reading.phrases for t in (x.start, x.end)), window.seconds]
    if max(map(window.speech_seconds, times[0::2], times[1::2])) > _MOST_UNWRITTEN_SECONDS:
        return True
    return any(
        window.speech_seconds(phrase.start, phrase.end) - _MOST_UNWRITTEN_SECONDS
        > len(_spelled(phrase.tokens).encode()) / _LEAST_BYTES_PER_SECOND
        for phrase in reading.phrases
    )


def _to_passage(window: Window, reading: Reading, options: Options) -> Passage:
    tokens = [token for phrase in reading.phrases for token in phrase.tokens]
    if not (text := _spelled(tokens)):
        return Passage("", "", [], [], [], window.position)
    written = "en" if options.translate else reading.language
    text, timeline = " " * (written not in UNSPACED_LANGUAGES) + text, window.timeline
    unsplit = options.segment_timestamps and not reading.phrased
    if not reading.edges or not (options.word_timestamps or unsplit or len(timeline.starts) > 1):
        segments = [
            Segment(*timeline.place(*window.tighten(phrase.start, phrase.end)), spelled)
            for phrase in reading.phrases
            if (spelled := _spelled(phrase.tokens))
        ]
        return Passage(text, reading.language, segments, [], tokens, window.position)
    edges, first = reading.edges(timer := WordTimer(window, written)), 0
    timed, segments = list[TimedWord](), []
    for phrase in reading.phrases:
        own = timer(phrase.tokens, edges[first : (first := first + len(phrase.tokens)) + 1])
        timed += own
        segments += _segments(own, unsplit)
    words = [word for x in timed for word in x.words if options.word_timestamps]
    tokens = [token for x in timed for token in x.tokens]
    return Passage(text, reading.language, segments, words, tokens, window.position)


def _segments(timed: list[TimedWord], by_sentence: bool) -> Iterator[Segment]:
    """No segment reaches across a pause that was left out."""
    for _, piece in groupby((x for x in timed if x.words), lambda x: x.piece):
        run = list(piece)
        words = [x.words[0] for x in run]
        for part in sentences(words) if by_sentence else [slice(None)]:
            text = _spelled([token for x in run[part] for token in x.tokens])
            yield Segment(words[part][0].start, words[part][-1].end, text)


def _spelled(tokens: Sequence[Token]) -> str:
    return " ".join("".join(token.text for token in tokens).split())
