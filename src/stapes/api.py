"""The public interface: `load`, `transcribe`, `embed` and `Model`."""

import os
import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from stapes.audio.rumble import RumbleFilter
from stapes.audio.source import Audio, AudioBuffer, AudioInfo, read_blocks
from stapes.decoding.keywords import clean_keywords
from stapes.engine.backends import create_executor
from stapes.engine.executor import Executor
from stapes.engine.storage import Floats
from stapes.languages import WHISPER_LANGUAGES, allowed_languages
from stapes.options import Language, Options, documents_options, takes
from stapes.pipeline.base import Task, load_vad
from stapes.pipeline.coverage import warn_of
from stapes.pipeline.stream import Stream
from stapes.registry.catalogue import AUTO, DEFAULT_MODEL, default_for_text
from stapes.registry.loading import Loaded, load_file, refuse_depth
from stapes.registry.store import ModelName, fetch, is_auto
from stapes.results import Passage, Transcript
from stapes.vad.endpointer import Endpointer, EndpointRules
from stapes.vad.silero import Silero

TranscribeOptions = dict[str, Any]  # the fields of `Options`, as keyword arguments


class Model:
    """A loaded model, from `stapes.load`. Any number of threads may use it at once."""

    def __init__(
        self, path: Path, executor: Executor, quant: str | None = None, depth: int | None = None
    ) -> None:
        self._loaded = load_file(path, executor, quant, depth)
        self.executor = self._loaded.network.executor  # where the back end "auto" has made a choice

    def __repr__(self) -> str:
        executor = self.executor
        label = AUTO if isinstance(self, AutoModel) else self.path.name
        return f"<stapes.Model {label} on {executor.name}, {executor.threads} threads>"

    @cached_property
    def path(self) -> Path:
        """The model's file."""
        return self._loaded.path

    @property
    def languages(self) -> list[str]:
        """The codes of the languages that the model knows."""
        return list(self._loaded.network.languages)

    @property
    def lookaheads(self) -> list[int]:
        """The values of `att_context_right` that the model offers, if any."""
        return list(self._loaded.pipeline.lookaheads)

    @takes(Options)
    def transcribe(self, audio: Audio, options: Options) -> Transcript:
        """Transcribe a path, a binary file, 16 kHz mono floats, or an iterator of such arrays."""
        task, info, passages = self._task(options), AudioInfo(), list[Passage]()
        with closing(read_blocks(audio, info, options.track)) as blocks:
            samples = task.stopwatch.each("read", blocks)
            if options.is_on(options.high_pass):
                samples = map(RumbleFilter(), samples)
            buffer = AudioBuffer(samples)
            buffer.peek(1)  # so that a bad file is reported before `auto` loads a model
            loaded = self._choose(task)
            loaded.check(options)
            for passage in loaded.pipeline.passages(buffer, task, live=info.piped):
                passages.append(passage)
                warn_of(passage.untranscribed, info)
                if options.progress:
                    options.progress(replace(passage, duration=info.seconds))
        transcript = task.stopwatch.transcript(passages, buffer.position, info.warnings)
        return replace(transcript, model=transcript.model or loaded.name)

    def stream(
        self,
        att_context_right: int | None = None,
        language: Language = None,
        keywords: Sequence[str] | None = (),
        **options: Any,
    ) -> Stream:
        """Start a live transcription: `feed` it samples as they come, then `finish` it.

        It takes those of `transcribe`'s options that apply to streams. Nemotron gives text once
        every `att_context_right + 1` frames, and the other models about once a second.
        """
        asked = Options(language, keywords, att_context_right=att_context_right, **options)
        task = self._task(asked.for_stream())
        loaded = self._choose(task)
        loaded.check(task.options)
        return loaded.pipeline.stream(task)

    def turn_finder(self, rules: EndpointRules) -> Endpointer:
        """An endpointer, which finds where turns of live speech start and end."""
        return Endpointer(self._vad, rules)

    def embed(self, audio: Audio) -> Floats:
        """The encoder's output, float32 [frames, width]. A frame is 20 ms in Whisper, else 80."""
        return _embed(self._loaded, audio)

    def _task(self, options: Options) -> Task:
        if not isinstance(self, AutoModel):  # whose models are not fine-tunes
            options = self._loaded.with_defaults(options)
        languages = allowed_languages(options.language, self.languages)
        return Task(options, languages, clean_keywords(options.keywords))

    def _choose(self, task: Task) -> Loaded:
        return self._loaded

    @cached_property
    def _vad(self) -> Silero:
        return load_vad(self.executor)


def _embed(loaded: Loaded, audio: Audio) -> Floats:
    with closing(read_blocks(audio)) as blocks:
        rows = loaded.pipeline.embed(AudioBuffer(blocks))
        return np.concatenate([np.empty((0, loaded.network.width), np.float32), *rows])


class AutoModel(Model):
    """Parakeet, or whisper-base for what Parakeet cannot do. Each loads when first needed."""

    def __init__(self, executor: Executor, quant: str | None = None) -> None:
        from stapes.registry.auto import Auto

        self.executor, self._auto = executor, Auto(executor, quant)

    @cached_property
    def path(self) -> Path:
        return (self._auto.parakeet() or self._auto.whisper()).path

    @property
    def languages(self) -> list[str]:
        return list(WHISPER_LANGUAGES)

    @property
    def lookaheads(self) -> list[int]:
        return []

    def embed(self, audio: Audio) -> Floats:
        return _embed(self._auto.whisper(), audio)

    def members(self) -> dict[str, Model]:
        """Load both models now, and return by name those that can be had."""
        both = self._auto.parakeet(), self._auto.whisper_if_any()
        return {loaded.name: _Member(loaded) for loaded in both if loaded}

    def _choose(self, task: Task) -> Loaded:
        return self._auto.choose(task.options, task.languages)


class _Member(Model):
    def __init__(self, loaded: Loaded) -> None:
        self.executor, self._loaded = loaded.network.executor, loaded


class Whistle(Model):
    """Whistle, or the fine-tuned .cact file `weights`, as the package cactus-needle offers it."""

    def __init__(
        self, weights: ModelName | None = None, depth: int | None = None, threads: int | None = None
    ) -> None:
        super().__init__(fetch(weights or "whistle"), create_executor("auto", threads), None, depth)


def load(
    name_or_path: ModelName = DEFAULT_MODEL,
    quant: str | None = None,
    backend: str = "auto",
    threads: int | None = None,
    depth: int | None = None,
) -> Model:
    """Load a model by name, path or hub repository. The first use downloads and converts it.

    Args:
        name_or_path: "auto" is Parakeet, with whisper-base for what Parakeet cannot do.
        quant: F32, F16, Q8_0, Q6_K, Q5_K_M or Q4_K_M. None is Q8_0, or a file as it is.
            A .cact file offers only F32, which runs its weights without rounding any activation.
        backend: "cpu", "gpu" for the encoders, "gpu:1" to choose one, or "reference" for NumPy.
            "auto" takes a GPU if the extra `gpu` is installed, and it is faster for this model.
        threads: None is the CPUs that this process may use, up to 16.
        depth: How many of its decoder's 8 layers Whistle runs, from 2 up. Other models cannot.
    """
    return load_on(create_executor(backend, threads), name_or_path, quant, depth)


def load_on(
    executor: Executor, name: ModelName, quant: str | None = None, depth: int | None = None
) -> Model:
    """`load`, on an executor that several models may share."""
    if not is_auto(name):
        return Model(fetch(name, quant), executor, quant, depth)
    refuse_depth(depth)
    return AutoModel(executor, quant)


@documents_options
def transcribe(
    audio: Audio,
    model: ModelName | Model | None = None,
    *,
    quant: str | None = None,
    backend: str = "auto",
    threads: int | None = None,
    depth: int | None = None,
    weights: ModelName | None = None,
    **options: Any,
) -> Transcript:
    """`load(model).transcribe(audio)`, keeping the last two models loaded between calls.

    The default is STAPES_MODEL, or else "auto". `weights` is cactus-needle's name for `model`.
    """
    chosen = weights or (default_for_text() if model is None else model)
    return _kept(chosen, quant, backend, threads, depth).transcribe(audio, **options)


def embed(
    audio: Audio,
    model: ModelName | Model = DEFAULT_MODEL,
    *,
    quant: str | None = None,
    backend: str = "auto",
    threads: int | None = None,
) -> Floats:
    """`load(model).embed(audio)`, keeping the last two models loaded between calls."""
    return _kept(model, quant, backend, threads, None).embed(audio)


_loading = threading.Lock()
_load_once = lru_cache(2)(load)


def _kept(
    model: ModelName | Model,
    quant: str | None,
    backend: str,
    threads: int | None,
    depth: int | None,
) -> Model:
    if isinstance(model, Model):
        return model
    name = Path(model) if isinstance(model, os.PathLike) else model
    with _loading:
        return _load_once(name, quant, backend, threads, depth)
