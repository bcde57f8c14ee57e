"""The models that have names."""

from __future__ import annotations

from dataclasses import dataclass

DEFAULT_MODEL = "whisper-base"
TOOL_MODEL = "needle3"


@dataclass(frozen=True)
class Entry:
    repository: str  # on the Hugging Face hub
    parameters: str
    languages: str


def _whisper(size: str, parameters: str, languages: str) -> tuple[str, Entry]:
    return f"whisper-{size}", Entry(f"openai/whisper-{size}", parameters, languages)


_NEMOTRON = "nemotron-speech-streaming-en-0.6b"

CATALOGUE = dict(
    [
        _whisper("tiny", "39 M", "99"),
        _whisper("tiny.en", "39 M", "English"),
        _whisper("base", "74 M", "99"),
        _whisper("base.en", "74 M", "English"),
        _whisper("small", "244 M", "99"),
        _whisper("small.en", "244 M", "English"),
        _whisper("medium", "769 M", "99"),
        _whisper("medium.en", "769 M", "English"),
        _whisper("large", "1550 M", "99"),
        _whisper("large-v2", "1550 M", "99"),
        _whisper("large-v3", "1550 M", "100"),
        _whisper("large-v3-turbo", "809 M", "100"),
        ("nemotron", Entry(f"handy-computer/{_NEMOTRON}-gguf", "618 M", "English")),
        ("whistle", Entry("Cactus-Compute/whistle", "55 M", "7")),
        (TOOL_MODEL, Entry("Cactus-Compute/needle3", "121 M", "Text")),
    ]
)

ALIASES = {_NEMOTRON: "nemotron"}
