"""Runs Whisper over audio of any length, window after window, in constant memory."""

from __future__ import annotations

import numpy as np

from stapes.audio import SAMPLE_RATE
from stapes.audio.source import Tape
from stapes.engine.storage import Floats
from stapes.errors import OptionError
from stapes.models.blocks import Weights
from stapes.models.whisper import SAMPLES_PER_FRAME, Whisper
from stapes.search.ranking import Ranker
from stapes.search.whisper_rules import WhisperRules
from stapes.transcription.results import Segment, Token, Transcript
from stapes.transcription.transcriber import Options, Stopwatch, Transcriber
from stapes.transcription.whisper_window import Phrase, Window, split_phrases

_SHORTEST = SAMPLE_RATE // 10  # no word fits in less


class WhisperTranscriber(Transcriber):
    name = "Whisper"

    def __init__(self, weights: Weights) -> None:
        self._model = model = Whisper(weights)
        self.languages = model.tokens.languages
        ranker = Ranker(weights.executor, model.tokens.count)
        self._rules = {timed: WhisperRules(model.tokens, ranker, timed) for timed in (False, True)}

    def embed(self, tape: Tape) -> Floats:
        model = self._model
        rows = [np.empty((0, model.audio.width), np.float32)]
        for samples, _ in tape.pieces(model.window_samples):
            (encoded,) = model.encode(model.log_mel(samples))
            rows.append(encoded[: -(-len(samples) // SAMPLES_PER_FRAME)])
        return np.concatenate(rows)

    def transcribe(self, tape: Tape, options: Options) -> Transcript:
        if options.translate and not self._model.tokens.multilingual:
            raise OptionError("This model knows only English. Translate with a multilingual one.")
        self.refuse(
            word_timestamps=options.word_timestamps, att_context_right=options.lookahead is not None
        )
        size, watch = self._model.window_samples, Stopwatch()
        segments, tokens, language = list[Segment](), list[Token](), ""
        while len(ahead := tape.peek(size + 1)):
            samples, last = ahead[:size], len(ahead) <= size
            if len(samples) < _SHORTEST or samples.min() == samples.max():
                tape.advance(len(samples))  # on a flat line the model would invent a word
                continue
            languages = [language] if language else options.languages
            timed = options.segment_timestamps or not last or tape.position > 0
            heard, phrases, used = self._decode(samples, languages, timed, last, options, watch)
            for phrase in phrases:
                spelled = self._model.tokens.spell(phrase.tokens)
                if text := "".join(spelled).strip():
                    start, end = (
                        (tape.position + t) / SAMPLE_RATE for t in (phrase.start, phrase.end)
                    )
                    segments.append(Segment(start, end, text))
                    tokens += map(Token, phrase.tokens, spelled)
                    language = heard
            tape.advance(used)
        return Transcript(
            text="".join(token.text for token in tokens).strip(),
            language=language,
            duration=tape.position / SAMPLE_RATE,
            segments=segments,
            words=[],
            tokens=tokens,
            ttft_ms=watch.first_token_ms,
            decode_tps=watch.tokens_per_second,
            timings=watch.timings,
        )

    def _decode(
        self,
        samples: Floats,
        languages: list[str],
        timed: bool,
        last: bool,
        options: Options,
        watch: Stopwatch,
    ) -> tuple[str, list[Phrase], int]:
        """A window's language, its phrases, and how many of its samples they account for."""
        model, beams = self._model, options.beams or 1
        with watch.timing("mel"):
            mel = model.log_mel(samples)
        with watch.timing("encode"):
            memories = model.listen(*model.encode(mel))
        with watch.timing("decode"):
            window = Window(model, memories, len(samples), languages, options.translate)
            logits = window.prompt(timed)
            watch.note_first_token()
            best = window.search(logits, self._rules[timed], beams)
            if not best.finished and not timed:
                # The text does not fit the decoder. Only timestamps can say where to carry on.
                best = window.search(window.prompt(True), self._rules[True], beams)
        watch.tokens += len(best.tokens)
        zero = self._model.tokens.first_timestamp
        return window.language, *split_phrases(best.tokens, zero, len(samples), last)
