"""The back end "auto" times the CPU and the GPU once, and then takes the faster."""

import os
import time

import pytest

import stapes
from stapes.engine.cpu import CpuExecutor
from stapes.engine.gpu.executor import GpuExecutor
from stapes.engine.gpu.link import Link
from stapes.registry import faster
from stapes.registry.store import cache_folder
from support import digits
from support.needs import SAMPLE

REAL_TIMING = faster.encoding_seconds


@pytest.fixture
def timed(hardware, monkeypatch):
    """Lists what is timed. The CPU wins."""
    executors = []

    def seconds(pipeline):
        executors.append(type(pipeline.executor))
        return 1 if executors[-1] is CpuExecutor else 2

    monkeypatch.setattr(faster, "encoding_seconds", seconds)
    return executors


def chosen(model=digits.WHISTLE, **options):
    return type(stapes.load(model, **options).executor)


def age_the_records():
    for record in cache_folder().glob("timings/*.json"):
        os.utime(record, (time.time() - 25 * 3600,) * 2)


def test_a_faster_gpu_is_taken_and_not_timed_again(hardware, monkeypatch):
    assert chosen() is GpuExecutor
    monkeypatch.setattr(faster, "encoding_seconds", lambda _: pytest.fail("timed again"))
    assert chosen() is GpuExecutor


def test_a_slower_gpu_is_not_even_started_again(timed, monkeypatch):
    assert (chosen(), timed) == (CpuExecutor, [CpuExecutor, GpuExecutor])
    assert chosen(backend="gpu") is GpuExecutor
    monkeypatch.setattr(Link, "__init__", lambda _: pytest.fail("started"))
    assert (chosen(), len(timed)) == (CpuExecutor, 2)


def test_each_model_thread_count_and_device_is_timed(timed, hardware):
    for count, options in enumerate([{}, {"model": digits.NEMOTRON}, {"threads": 5}], 1):
        chosen(**options)
        assert len(timed) == 2 * count
    age_the_records()
    assert (chosen(), len(timed)) == (CpuExecutor, 6)
    hardware[0] = hardware[0]._replace(name="a new one")
    age_the_records()
    assert (chosen(), len(timed)) == (CpuExecutor, 8)


@pytest.mark.parametrize("text", ["", "[", "7", '["a", "b", null]', "[" * 100_000], ids=len)
def test_a_damaged_record_is_made_again(timed, text):
    chosen()
    for record in cache_folder().glob("timings/*.json"):
        record.write_text(text)
    assert (chosen(), chosen(), len(timed)) == (CpuExecutor, CpuExecutor, 4)


def test_the_real_timing_runs_both_and_says_what_it_found(hardware, monkeypatch, run):
    monkeypatch.setattr(faster, "encoding_seconds", REAL_TIMING)
    monkeypatch.setattr(faster, "_CLIP_SECONDS", 1)
    said = [run(SAMPLE, "-m", digits.WHISTLE) for _ in range(2)]
    assert [(status, "s on the GPU, so" in err) for status, _, err in said] == [
        (0, True),
        (0, False),
    ]
