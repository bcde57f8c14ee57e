"""Decodes one window of audio with Whisper, and splits its tokens into timed phrases."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stapes.audio import SAMPLE_RATE
from stapes.engine.storage import Array, Floats
from stapes.models.whisper import SAMPLES_PER_FRAME, Whisper
from stapes.search import loops
from stapes.search.beam import Hypothesis, Rules, Tokens, beam_search, sample
from stapes.search.keywords import Keywords
from stapes.search.timing import best_path, log_scores

_RETRY_TEMPERATURES = (0.2, 0.4, 0.6, 0.8)

# Whisper's own rule: a window is silent if the model says so and is also unsure of its text.
_SILENT_PROBABILITY, _UNSURE_SCORE = 0.6, -1.0


@dataclass(frozen=True)
class Phrase:
    start: int  # samples from the start of the window
    end: int
    tokens: Sequence[int]


class Window:
    """Up to 30 s of audio, encoded, with the decoder at the end of its prompt."""

    def __init__(
        self,
        model: Whisper,
        memories: Sequence[Array],
        samples: int,
        languages: Sequence[str],
        translate: bool,
    ) -> None:
        self._model, self._samples = model, samples
        self._memories, self._decoder = memories, model.step.start(memories)
        self.language = languages[0]
        self._translate = translate
        self._opening: Floats | None = None  # the logits that follow the start token
        if len(languages) > 1:
            self._opening = opening = self._decoder.extend([model.tokens.start])[0]
            tags = model.tokens.language_tokens
            self.language = max(languages, key=lambda code: float(opening[tags[code]]))
        self._detected = self._decoder.length

    def prompt(self, timestamps: bool) -> Floats:
        """Start the text afresh. Returns the logits of its first token."""
        prompt = self._prompt(timestamps)
        kept = min(self._detected, len(prompt) - 1)
        self._decoder.rewind(kept)
        logits = self._decoder.extend(prompt[kept:])
        if self._opening is None:
            self._opening = logits[0]
        return logits[-1:]

    def edges(self, tokens: Sequence[int]) -> Array:
        """When each text token starts, and the last ends, in seconds."""
        prompt = self._prompt(timestamps=False)
        fitting = [*prompt, *tokens][: self._model.text.positions]
        maps = self._model.align.start(self._memories).read(fitting)
        frames = -(-self._samples // SAMPLES_PER_FRAME)
        starts = best_path(log_scores([x[len(prompt) - 1 :] for x in maps], frames))
        starts = np.pad(starts, (0, len(tokens) + 1 - len(starts)), "edge")
        return starts * (SAMPLES_PER_FRAME / SAMPLE_RATE)

    def search(
        self, logits: Floats, rules: Rules, beams: int, keywords: Keywords | None
    ) -> Hypothesis:
        """The best text after the prompt. A search that loops is retried with growing noise."""
        prompt_length = self._decoder.length
        best = beam_search(self._decoder, logits, rules, beams, self._give_up, keywords)
        if self._is_silent(best):
            return Hypothesis(finished=True)
        if not self._is_looping(best):
            return best
        for temperature in _RETRY_TEMPERATURES:
            self._decoder.rewind(prompt_length)
            retry = sample(self._decoder, logits, rules, temperature, self._give_up)
            if self._is_silent(retry):
                return Hypothesis(finished=True)
            if not self._is_looping(retry):
                return retry
        text = [i for i, token in enumerate(best.tokens) if token < rules.end]
        tokens = tuple(loops.cut_loop([best.tokens[i] for i in text]))
        odds = tuple(best.log_probabilities[i] for i in text)
        return best._replace(tokens=tokens, log_probabilities=odds, finished=True)

    def _prompt(self, timestamps: bool) -> list[int]:
        tokens = self._model.tokens
        prompt = [tokens.start]
        if tokens.multilingual:
            task = tokens.translate if self._translate else tokens.transcribe
            prompt += [tokens.language_tokens[self.language], task]
        return prompt if timestamps else [*prompt, tokens.no_timestamps]

    def _give_up(self, tokens: Tokens) -> bool:
        if self._decoder.length == self._model.text.positions:
            return True
        return len(tokens) % loops.CHECK_TOKENS == 0 and self._is_runaway(tokens)

    def _is_runaway(self, tokens: Tokens) -> bool:
        return loops.is_runaway(self._model.tokens.text(tokens), self._samples / SAMPLE_RATE)

    def _is_looping(self, hypothesis: Hypothesis) -> bool:
        if hypothesis.finished:
            return self._is_runaway(hypothesis.tokens)
        return loops.is_repetitive(self._model.tokens.text(hypothesis.tokens))

    def _is_silent(self, hypothesis: Hypothesis) -> bool:
        if self._opening is None or hypothesis.score > _UNSURE_SCORE:
            return False
        odds = np.exp(self._opening - self._opening.max())
        return bool(odds[self._model.tokens.no_speech] > _SILENT_PROBABILITY * odds.sum())


def split_phrases(
    tokens: Tokens, first_timestamp: int, samples: int, last: bool
) -> tuple[list[Phrase], int]:
    """The phrases of a window of `samples`, and how many of its samples they account for.

    The edge of a window may cut a word, and the model may stop early. So the next window starts
    where the last complete phrase ends, unless this is the `last` one and the model finished it.
    """
    phrases: list[Phrase] = []
    start, text = 0, list[int]()
    for token in tokens:
        if token < first_timestamp:
            text.append(token)
            continue
        time = min((token - first_timestamp) * SAMPLES_PER_FRAME, samples)
        if text:
            phrases.append(Phrase(start, time, text))
        start, text = time, []
    if not phrases or phrases[-1].end < min(samples, SAMPLE_RATE):
        # With so little progress the next window would fail alike, so take all there is.
        return [*phrases, Phrase(start, samples, text)] if text else phrases, samples
    closed = not text and tokens[-2] < first_timestamp
    return phrases, samples if last and closed else phrases[-1].end
