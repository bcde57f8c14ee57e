"""Profiles a transcription op by op, against the machine's peak compute and memory bandwidth."""

from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from stapes.api import Model
from stapes.audio.source import Audio, read_all
from stapes.engine.backends import create_executor
from stapes.engine.cpu import CpuExecutor
from stapes.engine.memory import peak_memory
from stapes.engine.profile import Profile, Work
from stapes.engine.roofline import measure_limits
from stapes.engine.storage import Floats
from stapes.errors import AudioError, require_count
from stapes.options import Options
from stapes.pipeline.stream import Stream
from stapes.registry.store import fetch
from stapes.results import Transcript

SAMPLE = Path(__file__).with_name("sample.ogg")

_FEED_SAMPLES = 1280


@dataclass(frozen=True)
class OpReport:
    stage: str
    op: str
    precision: str
    calls: int
    ms: float
    gmacs: float  # billions of multiply-accumulates a second
    gbs: float  # gigabytes of weights and KV caches read a second


@dataclass(frozen=True)
class Report:
    """The result of `stapes bench`. All times are those of the median run."""

    model: str
    kernels: str
    threads: int
    runs: int
    load_ms: float
    audio_seconds: float
    tokens: int
    total_ms: float
    times_real_time: float
    ttft_ms: float
    decode_tps: float
    peak_memory_mib: float
    int8_limit_gmacs: float
    int8_share: float  # of the int8 ops outside the decoder, which have many rows
    memory_limit_gbs: float
    memory_share: float  # of the stages that read all their weights for a few rows
    ops: list[OpReport]


def run_bench(
    audio: Audio,
    name: str,
    quant: str | None,
    options: Options,
    backend: str,
    threads: int | None,
    repeat: int,
) -> Report:
    require_count("repeat", repeat, 1000)
    samples = read_all(audio)
    executor = create_executor(backend, threads)
    path = fetch(name, quant)
    began = perf_counter()
    model = Model(path, executor, quant)
    load_seconds = perf_counter() - began

    runs, lookahead = [], options.att_context_right
    for _ in range(1 + repeat):
        executor.profile = profile = Profile()
        began = perf_counter()
        if lookahead is None:
            transcript = model.transcribe(samples, **vars(options))
        else:
            transcript = stream_whole(model.stream(lookahead, options.language), samples)
        runs.append((perf_counter() - began, transcript, profile))
    seconds, transcript, profile = sorted(runs[1:], key=lambda run: run[0])[repeat // 2]
    if not (totals := profile.totals()):
        raise AudioError("The recording is silent, so nothing ran. Give one with speech.")
    peak_bytes = peak_memory()  # before the probes add theirs
    limits = measure_limits(CpuExecutor(threads))

    # Stages with few rows are bound by memory bandwidth, and those with many by arithmetic.
    narrow_stages = ["decoder"] if lookahead is None else ["decoder", "encoder"]
    narrow = [w for (stage, _, _), w in totals.items() if stage in narrow_stages]
    wide = [w for (stage, _, kind), w in totals.items() if stage != "decoder" and kind == "int8"]
    return Report(
        model=path.name,
        kernels=model.executor.name,
        threads=executor.threads,
        runs=repeat,
        load_ms=1000 * load_seconds,
        audio_seconds=transcript.duration,
        tokens=len(transcript.tokens),
        total_ms=1000 * seconds,
        times_real_time=transcript.duration / seconds,
        ttft_ms=transcript.ttft_ms,
        decode_tps=transcript.decode_tps,
        peak_memory_mib=peak_bytes / 2**20,
        int8_limit_gmacs=limits.int8_macs_per_second / 1e9,
        int8_share=_rate(sum(w.macs for w in wide), wide) / limits.int8_macs_per_second,
        memory_limit_gbs=limits.bytes_per_second / 1e9,
        memory_share=_rate(sum(w.bytes_read for w in narrow), narrow) / limits.bytes_per_second,
        ops=[_op_report(key, work) for key, work in totals.items()],
    )


def stream_whole(stream: Stream, samples: Floats) -> Transcript:
    """Feed 80 ms at a time, as a microphone would, so that no two chunks share a pass."""
    for start in range(0, len(samples), _FEED_SAMPLES):
        stream.feed(samples[start : start + _FEED_SAMPLES])
    return stream.finish()


def _op_report(key: tuple[str, str, str], work: Work) -> OpReport:
    gmacs, gbs = (_rate(amount, [work]) / 1e9 for amount in (work.macs, work.bytes_read))
    return OpReport(*key, calls=work.calls, ms=1000 * work.seconds, gmacs=gmacs, gbs=gbs)


def _rate(amount: int, works: list[Work]) -> float:
    seconds = sum(work.seconds for work in works)
    return amount / seconds if seconds else 0.0
