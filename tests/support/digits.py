"""Strings of spoken digits, joined from the Free Spoken Digit Dataset in ../shared."""

from functools import cache

import numpy as np

from stapes.audio.source import read_all
from support import needs

NEMOTRON, WHISTLE, WHISTLE_GREEDY = (
    needs.ROOT / "tests" / "fixtures" / name
    for name in ("digits.nemo", "digits.cact", "digits-greedy.json")
)
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def written(digits):
    """A comma follows zero and nine ends a sentence, so that there is case and punctuation."""
    text = " ".join(digit + {"zero": ",", "nine": "."}.get(digit, "") for digit in digits)
    return ". ".join(sentence.capitalize() for sentence in text.split(". "))


@cache
def recordings(split):
    """(digit, 16 kHz samples) of the corpus's own "train" or "test" split."""
    read, cuts = cache(read_all), []
    for clip in needs.manifest("speech", "digits", "manifest.jsonl"):
        if clip["split"] == split:
            first, count = 2 * clip["start_sample"], 2 * clip["num_samples"]
            cuts.append((clip["text"], read(clip["audio"])[first : first + count]))
    return cuts


def join(cuts, random):
    """(text, samples, each digit's span in seconds), with pauses, at some level, over some hiss."""
    parts, spans = [np.zeros(random.integers(4000))], []
    for _, samples in cuts:
        start = sum(map(len, parts))
        spans.append((start / 16000, (start + len(samples)) / 16000))
        parts.append(samples / samples.std() * 10 ** random.uniform(-1.8, -1))
        parts.append(np.zeros(random.integers(400, 3200)))
    # Whole pairs of mel frames: after an odd one, transcribe.cpp hears a frame that is not there.
    samples = np.concatenate([*parts, np.zeros(4800 + -sum(map(len, parts)) % 320)])
    samples += random.normal(0, 10 ** random.uniform(-4.5, -3), len(samples))
    return written([digit for digit, _ in cuts]), samples.astype(np.float32), spans


@cache
def held_out():
    """Each of the 300 test recordings once, in 100 strings of three."""
    random, cuts = np.random.default_rng(0), recordings("test")
    return [join([cuts[i] for i in row], random) for row in random.permutation(300).reshape(-1, 3)]
