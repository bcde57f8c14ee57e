"""Runs Whisper over audio of any length, window after window, in constant memory."""

from __future__ import annotations

from collections.abc import Iterator
from math import exp

import numpy as np

from stapes.audio import SAMPLE_RATE
from stapes.audio.source import Tape
from stapes.engine.storage import Floats
from stapes.errors import OptionError
from stapes.models.blocks import Weights
from stapes.models.whisper import SAMPLES_PER_FRAME, Whisper
from stapes.search.beam import Hypothesis
from stapes.search.ranking import Ranker
from stapes.search.whisper_rules import WhisperRules
from stapes.transcription.results import Segment, Token, Transcript, Word
from stapes.transcription.transcriber import Options, Stopwatch, Transcriber
from stapes.transcription.whisper_window import Phrase, Window, split_phrases
from stapes.transcription.word_times import WordTimer

_SHORTEST = SAMPLE_RATE // 10  # no word fits in less
_BEAMS_FOR_KEYWORDS = 5  # one beam could not take back a boost


class WhisperTranscriber(Transcriber):
    name = "Whisper"

    def __init__(self, weights: Weights) -> None:
        self._model = model = Whisper(weights)
        self.languages = model.tokens.languages
        ranker = Ranker(weights.executor, model.tokens.count)
        self._rules = {timed: WhisperRules(model.tokens, ranker, timed) for timed in (False, True)}

    def spelling(self, token: int) -> bytes:
        return self._model.tokens.spelling(token)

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
        self.refuse(att_context_right=options.lookahead is not None)
        size, watch = self._model.window_samples, Stopwatch()
        segments, words, tokens, language = list[Segment](), list[Word](), list[Token](), ""
        while len(ahead := tape.peek(size + 1)):
            samples, last = ahead[:size], len(ahead) <= size
            if len(samples) < _SHORTEST or samples.min() == samples.max():
                tape.advance(len(samples))  # on a flat line the model would invent a word
                continue
            languages = [language] if language else options.languages
            timed = options.segment_timestamps or not last or tape.position > 0
            window, best = self._decode(samples, languages, timed, options, watch)
            zero = self._model.tokens.first_timestamp
            phrases, used = split_phrases(best.tokens, zero, len(samples), last)
            spoken = self._spoken(window, best, phrases, samples, tape.position, options)
            for segment, its_words, its_tokens in spoken:
                segments.append(segment)
                words += its_words
                tokens += its_tokens
                language = window.language
            tape.advance(used)
        text = "".join(token.text for token in tokens).strip()
        return watch.transcript(text, language, tape.position, segments, words, tokens)

    def _spoken(
        self,
        window: Window,
        best: Hypothesis,
        phrases: list[Phrase],
        samples: Floats,
        position: int,
        options: Options,
    ) -> Iterator[tuple[Segment, list[Word], list[Token]]]:
        """Each phrase that has text, with its words if they were asked for."""
        pairs = zip(best.tokens, best.log_probabilities, strict=False)
        text = [pair for pair in pairs if pair[0] < self._model.tokens.first_timestamp]
        if (
            timer := options.word_timestamps
            and text
            and WordTimer(samples, position, window.language)
        ):
            ids = [token for token, _ in text]
            opens_word = [self.spelling(token).startswith(b" ") for token in ids]
            edges = window.edges(ids)
            edges = edges + timer.lag(edges[1:-1][opens_word[1:]])
        end = 0
        for phrase in phrases:
            first, end = end, end + len(phrase.tokens)
            spelled = zip(text[first:end], self._model.tokens.spell(phrase.tokens), strict=True)
            tokens = [
                Token(token, piece, probability=exp(odds)) for (token, odds), piece in spelled
            ]
            if not (written := "".join(token.text for token in tokens).strip()):
                continue
            if timer:  # the next window hears whatever lies past the last phrase
                limit = phrases[-1].end / SAMPLE_RATE
                tokens, words = timer(tokens, edges[first : end + 1].clip(max=limit))
                yield Segment(words[0].start, words[-1].end, written), words, tokens
            else:
                start, stop = ((position + t) / SAMPLE_RATE for t in (phrase.start, phrase.end))
                yield Segment(start, stop, written), [], tokens

    def _decode(
        self,
        samples: Floats,
        languages: list[str],
        timed: bool,
        options: Options,
        watch: Stopwatch,
    ) -> tuple[Window, Hypothesis]:
        model, keywords = self._model, self.automaton(options.keywords)
        beams = options.beams or (_BEAMS_FOR_KEYWORDS if keywords else 1)
        with watch.timing("mel"):
            mel = model.log_mel(samples)
        with watch.timing("encode"):
            memories = model.listen(*model.encode(mel))
        with watch.timing("decode"):
            window = Window(model, memories, len(samples), languages, options.translate)
            logits = window.prompt(timed)
            watch.note_first_token()
            best = window.search(logits, self._rules[timed], beams, keywords)
            if not best.finished and not timed:
                # The text does not fit the decoder. Only timestamps can say where to carry on.
                best = window.search(window.prompt(True), self._rules[True], beams, keywords)
        watch.tokens += len(best.tokens)
        return window, best
