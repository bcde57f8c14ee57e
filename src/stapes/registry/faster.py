"""Loads a model on the faster of the CPU and the GPU. They are timed only once."""

import json
import logging
import platform
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from timeit import repeat
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from stapes.audio import SAMPLE_RATE
from stapes.audio.source import AudioBuffer
from stapes.engine.auto import AutoExecutor
from stapes.engine.executor import Executor
from stapes.files import read_limited, replacing
from stapes.pipeline.base import Pipeline
from stapes.registry.packed import build_id
from stapes.registry.store import cache_folder, model_name

log = logging.getLogger("stapes")

_CLIP_SECONDS, _ROUNDS = 10, 2  # after one more round, which compiles the shaders

# Where the CPU has won, the GPU is started only this often, to see whether it is still the same.
_LOOK_AGAIN_SECONDS = 24 * 3600


class _HasPipeline(Protocol):
    @property
    def pipeline(self) -> Pipeline: ...


T = TypeVar("T", bound=_HasPipeline)


class Timing(NamedTuple):
    device: str
    cpu_seconds: float
    gpu_seconds: float

    @property
    def cpu_wins(self) -> bool:
        return self.cpu_seconds <= self.gpu_seconds


def load_on_faster(path: Path, auto: AutoExecutor, load: Callable[[Executor], T]) -> T:
    record = _record_path(path, auto.cpu)
    timing, age = _read(record)
    if timing and timing.cpu_wins and 0 <= age < _LOOK_AGAIN_SECONDS:
        return load(auto.cpu)
    if auto.gpu.name == auto.cpu.name:  # there is none, or it has failed
        return load(auto.cpu)

    if timing and timing.device == auto.gpu.name:
        loaded = load(auto.cpu if timing.cpu_wins else auto.gpu)
    else:
        device, on_cpu, on_gpu = auto.gpu.name, load(auto.cpu), load(auto.gpu)
        timing = Timing(
            device, encoding_seconds(on_cpu.pipeline), encoding_seconds(on_gpu.pipeline)
        )
        if auto.gpu.name != device:  # it failed, perhaps only because another program had filled it
            return on_cpu
        loaded = on_cpu if timing.cpu_wins else on_gpu
        log.info(
            "%s encodes %d s in %.2f s on the CPU and %.2f s on the GPU, so it will use the %s.",
            *(model_name(path), _CLIP_SECONDS, timing.cpu_seconds, timing.gpu_seconds),
            "CPU" if timing.cpu_wins else "GPU",
        )
    _write(record, timing)
    if not timing.cpu_wins:
        auto.name = auto.gpu.name
    return loaded


def encoding_seconds(pipeline: Pipeline) -> float:
    """Time the encoder, which is all that a GPU runs."""
    noise = np.random.default_rng(0).normal(0, 0.1, _CLIP_SECONDS * SAMPLE_RATE).astype(np.float32)
    times = repeat(
        lambda: [*pipeline.embed(AudioBuffer(iter([noise])))], number=1, repeat=1 + _ROUNDS
    )
    return min(times[1:])


def _record_path(path: Path, cpu: Executor) -> Path:
    """Speed depends on a model's shape and types, for which its name and its size stand."""
    size = path.stat().st_size if path.is_file() else 0
    key = ascii([path.name, size, platform.node(), cpu.name, cpu.threads, build_id()])
    return cache_folder() / "timings" / f"{zlib.crc32(key.encode()):08x}.json"


def _read(record: Path) -> tuple[Timing | None, float]:
    """Return the timing, and the seconds since it was last confirmed."""
    with suppress(OSError, ValueError, TypeError, RecursionError):
        device, on_cpu, on_gpu = json.loads(read_limited(record, 1 << 20))
        return Timing(device, float(on_cpu), float(on_gpu)), time.time() - record.stat().st_mtime
    return None, 0


def _write(record: Path, timing: Timing) -> None:
    with suppress(OSError):
        record.parent.mkdir(parents=True, exist_ok=True)
        with replacing(record) as partial:
            partial.write_text(json.dumps(timing), "ascii")
