"""From a recording to features."""

SAMPLE_RATE = 16_000
