"""Runs Whistle over audio of any length, window after window."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import exp

import numpy as np

from stapes.audio import SAMPLE_RATE
from stapes.audio.level import is_steady, levelled, quietest_place
from stapes.audio.mel import HOP
from stapes.audio.source import Tape
from stapes.engine.storage import Array, Floats
from stapes.models.pieces import Speller
from stapes.models.whistle import SAMPLES_PER_FRAME, WINDOW_SAMPLES, Whistle
from stapes.search import loops
from stapes.search.beam import Candidate, Hypothesis, Tokens, beam_search
from stapes.search.ranking import Ranker, Span
from stapes.search.timing import best_path, standard_scores
from stapes.transcription.results import Segment, Token, Transcript, Word
from stapes.transcription.transcriber import Options, Stopwatch, Transcriber
from stapes.transcription.word_times import WordTimer
from stapes.transcription.words import to_segments

DEFAULT_BEAMS = 5

_SHORTEST_TO_SPLIT = 4 * SAMPLE_RATE


class _TextOnly:
    """The rules after the language tag: any piece but another tag."""

    def __init__(self, model: Whistle) -> None:
        self.end, self._text_pieces = model.tokens.end, model.text_pieces
        self._ranker = Ranker(model.executor, model.tokens.count)
        self._bias = np.zeros((1, model.tokens.count), np.float32)

    def candidates(
        self, logits: Floats, histories: Sequence[Tokens], count: int
    ) -> list[list[Candidate]]:
        spans = [Span(row, 0, self._text_pieces) for row in range(len(logits))]
        ranked = self._ranker(logits, self._bias, spans, count)
        return [
            [Candidate(token, logit - total) for token, logit in best] for best, total in ranked
        ]


class WhistleTranscriber(Transcriber):
    name = "Whistle"

    def __init__(self, model: Whistle) -> None:
        self.model, self.rules = model, _TextOnly(model)
        self.languages = list(model.language_tokens)

    def spelling(self, token: int) -> bytes:
        return self.model.tokens.pieces.spellings[token]

    def embed(self, tape: Tape) -> Floats:
        model, rows = self.model, [np.empty((0, self.model.width), np.float32)]
        for samples, _ in tape.pieces(WINDOW_SAMPLES):
            if len(samples) >= HOP:
                rows.append(model.encode(model.features(model.mel_power(levelled(samples)))))
        return np.concatenate(rows)

    def transcribe(self, tape: Tape, options: Options) -> Transcript:
        self.refuse(translate=options.translate, att_context_right=options.lookahead is not None)
        watch, language = Stopwatch(), ""
        segments, words, tokens = list[Segment](), list[Word](), list[Token]()
        for position, samples, heard, best, memories in self._windows(tape, options, watch):
            spell = Speller(self.model.tokens.pieces)
            pairs = zip(best.tokens, best.log_probabilities, strict=False)
            new = [Token(token, spell(token), probability=exp(p)) for token, p in pairs]
            if not (text := " ".join("".join(token.text for token in new).split())):
                continue
            language = language or heard
            if options.word_timestamps or options.segment_timestamps:
                edges = self._edges(memories, heard, best.tokens)
                new, timed = WordTimer(samples, position, heard)(new, edges)
                segments += to_segments(timed)
                words += timed if options.word_timestamps else []
            else:
                start, end = (t / SAMPLE_RATE for t in (position, position + len(samples)))
                segments.append(Segment(start, end, text))
            tokens += new
        text = " ".join(segment.text for segment in segments)
        return watch.transcript(text, language, tape.position, segments, words, tokens)

    def _windows(
        self, tape: Tape, options: Options, watch: Stopwatch
    ) -> Iterator[tuple[int, Floats, str, Hypothesis, list[Array]]]:
        """(position, samples, language, text, memories) of each window that holds sound."""
        size, languages = WINDOW_SAMPLES, options.languages
        while len(samples := tape.peek(size + 1)):
            if len(samples) > size:
                samples = samples[: quietest_place(samples[:size])]
            if memories := self.listen(samples, watch):
                with watch.timing("decode"):
                    language, best = self._search(memories, languages, len(samples), options, watch)
                if not best.finished and len(samples) >= _SHORTEST_TO_SPLIT:
                    size = len(samples) // 2  # it looped, or the text does not fit the decoder
                    continue
                watch.tokens += len(best.tokens)
                if not best.finished:
                    best = best._replace(tokens=tuple(loops.cut_loop(best.tokens)))
                yield tape.position, samples, language, best, memories
                languages = [language] if best.tokens else languages
            tape.advance(len(samples))
            size = min(2 * size, WINDOW_SAMPLES)

    def listen(self, samples: Floats, watch: Stopwatch) -> list[Array]:
        """The decoder's memories, or none if the window is silent."""
        with watch.timing("mel"):
            if len(samples) < HOP or is_steady(power := self.model.mel_power(levelled(samples))):
                return []
            features = self.model.features(power)
        with watch.timing("encode"):
            return self.model.listen(self.model.encode(features))

    def _search(
        self,
        memories: list[Array],
        languages: list[str],
        samples: int,
        options: Options,
        watch: Stopwatch,
    ) -> tuple[str, Hypothesis]:
        decoder, tags = self.model.step.start(memories), self.model.language_tokens
        language, prompt = languages[0], [self.model.tokens.start]
        if len(languages) > 1:
            (opening,) = decoder.extend([prompt.pop()])
            language = max(languages, key=lambda code: float(opening[tags[code]]))
        logits = decoder.extend([*prompt, tags[language]])[-1:]
        watch.note_first_token()

        def give_up(tokens: Tokens) -> bool:
            if decoder.length >= self.model.step.longest - 1:
                return True
            return len(tokens) % loops.CHECK_TOKENS == 0 and loops.is_runaway(
                b"".join(map(self.spelling, tokens)).decode(errors="replace"), samples / SAMPLE_RATE
            )

        beams, keywords = options.beams or DEFAULT_BEAMS, self.automaton(options.keywords)
        return language, beam_search(decoder, logits, self.rules, beams, give_up, keywords)

    def _edges(self, memories: list[Array], language: str, tokens: Tokens) -> Array:
        """The row that predicts a token gives its time. The first predicts the language."""
        prompt = [self.model.tokens.start, self.model.language_tokens[language]]
        maps = self.model.align.start(memories).read([*prompt, *tokens])
        starts = best_path(standard_scores(maps, len(memories[0])))
        return starts[1:] * (SAMPLES_PER_FRAME / SAMPLE_RATE)
