"""From a model file to the transcriber of its family."""

from __future__ import annotations

from pathlib import Path

from stapes.engine.executor import Executor
from stapes.errors import ModelError
from stapes.formats.gguf import GgufFile
from stapes.models.blocks import Weights
from stapes.transcription.nemotron import NemotronTranscriber
from stapes.transcription.transcriber import Transcriber
from stapes.transcription.whisper import WhisperTranscriber


def open_transcriber(path: Path, executor: Executor) -> Transcriber:
    with GgufFile(path) as checkpoint:
        match checkpoint.setting("general.architecture", str, "unnamed"):
            case "whisper":
                return WhisperTranscriber(Weights(checkpoint, executor))
            case "parakeet":
                return NemotronTranscriber(Weights(checkpoint, executor))
            case architecture:
                raise ModelError(
                    f"{path} holds a {architecture!r} model, which stapes does not run. "
                    "`stapes models` lists those that it does."
                )
