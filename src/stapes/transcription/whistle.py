"""Runs Whistle on one window of audio."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from math import exp

import numpy as np

from stapes.audio import SAMPLE_RATE
from stapes.audio.level import is_steady, levelled
from stapes.audio.mel import HOP
from stapes.audio.source import Tape
from stapes.audio.windows import Window
from stapes.engine.passes import Passes
from stapes.engine.sequences import Job, Sequences
from stapes.engine.storage import Array, Floats
from stapes.models.pieces import Speller
from stapes.models.whistle import SAMPLES_PER_FRAME, WINDOW_SAMPLES, Whistle
from stapes.search import loops
from stapes.search.beam import Tokens, beam_search
from stapes.search.ranking import Ranker
from stapes.search.rules import TextRules
from stapes.search.timing import best_path, standard_scores
from stapes.transcription.results import Token
from stapes.transcription.stopwatch import Stopwatch
from stapes.transcription.transcriber import Options
from stapes.transcription.windowed import Reading, WindowedTranscriber

DEFAULT_BEAMS = 5


class WhistleTranscriber(WindowedTranscriber):
    name, window_samples = "Whistle", WINDOW_SAMPLES

    def __init__(self, model: Whistle) -> None:
        self.model, ranker = model, Ranker(model.executor, model.tokens.count)
        self.rules = TextRules(ranker, model.tokens.end, model.text_pieces)
        self.executor, self.step = model.executor, model.step
        self.languages = list(model.language_tokens)

    def spelling(self, token: int) -> bytes:
        return self.model.tokens.pieces.spellings[token]

    def embed(self, tape: Tape) -> Floats:
        model, rows = self.model, [np.empty((0, self.model.width), np.float32)]
        for samples, _ in tape.pieces(WINDOW_SAMPLES):
            if len(samples) >= HOP:
                rows.append(model.encode(model.features(model.mel_power(levelled(samples)))))
        return np.concatenate(rows)

    def check(self, options: Options) -> None:
        self.refuse(translate=options.translate)

    def beams(self, options: Options) -> int:
        return options.beams or DEFAULT_BEAMS

    def read(self, window: Window, options: Options, watch: Stopwatch) -> Job[Reading]:
        if not (memories := self.listen(window.samples, watch)):
            return Reading()
        decoder, tags = Sequences(self.model.longest, memories), self.model.language_tokens
        language, prompt = options.languages[0], [self.model.tokens.start]
        if len(options.languages) > 1:
            (opening,) = yield from decoder.extend([prompt.pop()])
            language = max(options.languages, key=lambda code: float(opening[tags[code]]))
        written = self.opening(options, self.rules.end)
        logits = (yield from decoder.extend([*prompt, tags[language], *written.tokens]))[-1:]
        watch.note_first_token()

        def give_up(tokens: Tokens) -> bool:
            if decoder.length >= self.model.longest - 1:
                return True
            return len(tokens) % loops.CHECK_TOKENS == 0 and loops.is_runaway(
                b"".join(map(self.spelling, tokens)).decode(errors="replace"), window.seconds
            )

        beams, keywords = self.beams(options), self.automaton(options.keywords)
        best = yield from beam_search(
            decoder, logits, self.rules, beams, give_up, keywords, written
        )
        watch.tokens += len(best.tokens)
        ids = best.tokens if best.finished else loops.cut_loop(best.tokens)
        spell, odds = Speller(self.model.tokens.pieces), best.log_probabilities
        tokens = [Token(t, spell(t), probability=exp(odds[i])) for i, t in enumerate(ids)]
        edges = cache(lambda: self._edges(memories, language, ids))
        return Reading(language, tokens, best.finished, edges)

    def listen(self, samples: Floats, watch: Stopwatch) -> list[Array]:
        """The decoder's memories, or none if the window is silent."""
        with watch.timing("mel"):
            if len(samples) < HOP or is_steady(power := self.model.mel_power(levelled(samples))):
                return []
            features = self.model.features(power)
        with watch.timing("encode"):
            return self.model.listen(self.model.encode(features))

    def _edges(self, memories: list[Array], language: str, tokens: Sequence[int]) -> Array:
        """The row that predicts a token gives its time. The first predicts the language."""
        prompt = [self.model.tokens.start, self.model.language_tokens[language]]
        job = Sequences(self.model.longest, memories).read([*prompt, *tokens])
        maps = Passes(self.model.align).finish(job)
        starts = best_path(standard_scores(maps, len(memories[0])))
        return starts[1:] * (SAMPLES_PER_FRAME / SAMPLE_RATE)
