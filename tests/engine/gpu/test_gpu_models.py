"""Whole models on the GPU, the choice of a device, and what happens when it fails."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stapes
from stapes.engine.cpu import CpuExecutor
from stapes.engine.gpu import executor as gpus
from stapes.engine.gpu.link import Link
from stapes.engine.profile import Profile
from support import command, digits, needs, parakeet_stand_in
from support.kernels import each, relative_error
from support.server import SPEECH
from support.text import words


def streamed(model, samples, lookahead=None, midway=lambda: None):
    stream, parts = model.stream(lookahead), np.array_split(samples, 6)
    for part in parts:
        if part is parts[3]:
            midway()
        stream.feed(part)
    return stream.finish()


def stages_on_the_gpu(model, work):
    model.executor.profile = profile = Profile()
    result = work()
    model.executor.profile = None
    totals = [key for key in profile.totals() if key[0] in ("stem", "encoder")]
    assert {op for _, op, _ in totals} == {"gpu"}
    return result


@pytest.mark.hub
@each(("preset", "compared"), [("F32", str), ("Q8_0", words)])
def test_whisper_transcribes_real_speech_as_on_the_cpu(tiny, preset, compared):
    """In int8, one comma of this clip is a tie that each CPU's rounding decides in its own way."""
    on_gpu, on_cpu = (stapes.load("whisper-tiny", preset, backend) for backend in ("gpu", "cpu"))
    clip = needs.shared("speech", "long", "audio", "jfk.wav")
    text = stages_on_the_gpu(on_gpu, lambda: on_gpu.transcribe(clip)).text
    assert compared(text) == compared(on_cpu.transcribe(clip).text)


@each(("path", "lookahead"), [(digits.NEMOTRON, 1), (digits.WHISTLE, None)])
def test_the_trained_models_give_the_cpus_words(path, lookahead):
    on_gpu, on_cpu = (stapes.load(path, backend=backend) for backend in ("vulkan", "cpu"))
    clips = [samples for _, samples, _ in digits.held_out()[:5]]

    def texts(model):
        with ThreadPoolExecutor(5) as pool:
            live = pool.map(lambda clip: streamed(model, clip, lookahead).text, clips)
            return [*(model.transcribe(clip).text for clip in clips), *live]

    assert stages_on_the_gpu(on_gpu, lambda: texts(on_gpu)) == texts(on_cpu)


@each(("preset", "limit"), [("F32", 1e-4), ("Q8_0", 0.08)])
def test_parakeets_encoder_gives_what_it_gives_on_the_cpu(tmp_path, preset, limit):
    folder = parakeet_stand_in.write_folder(tmp_path / "m")
    on_gpu, on_cpu = (stapes.load(folder, preset, backend) for backend in ("vulkan", "cpu"))
    encoded = stages_on_the_gpu(on_gpu, lambda: on_gpu.embed(needs.SAMPLE))
    assert relative_error(encoded, on_cpu.embed(needs.SAMPLE)) < limit


@pytest.fixture
def warnings(monkeypatch):
    said = []
    monkeypatch.setattr(gpus.log, "warning", lambda text, *x: said.append(text % x))
    return said


FAULTS = {
    "lost": lambda link: link.call("lose"),
    "crashed": lambda link: link.process.kill(),
}


@each("fault", FAULTS)
def test_under_auto_the_cpu_finishes_a_stream_with_one_warning(hardware, warnings, fault):
    (text, samples, _), model = digits.held_out()[0], stapes.load(digits.NEMOTRON)
    assert hardware[0].name in repr(model)
    result = streamed(model, samples, 1, lambda: FAULTS[fault](model.executor.link))
    assert result.text == streamed(stapes.load(digits.NEMOTRON, backend="cpu"), samples, 1).text
    assert model.transcribe(samples).text == text
    assert (len(warnings), "Going on with the CPU" in warnings[0]) == (1, True)


def test_under_gpu_a_lost_device_is_an_error():
    model = stapes.load(digits.WHISTLE, backend="gpu")
    model.executor.link.call("lose")
    for _ in range(2):
        with pytest.raises(stapes.EngineError, match="The GPU cannot be used"):
            model.embed(SPEECH)


def test_too_little_memory(hardware, warnings, monkeypatch):
    call = Link.call

    def starved(link, method, *arguments):
        if method == "store":
            return call(link, "allocate", {-1: 1 << 50})
        return call(link, method, *arguments)

    monkeypatch.setattr(Link, "call", starved)
    rows = stapes.load(digits.WHISTLE).embed(SPEECH)
    assert np.array_equal(rows, stapes.load(digits.WHISTLE, backend="cpu").embed(SPEECH))
    assert len(warnings) == 1
    with pytest.raises(stapes.EngineError, match="GPU cannot be used"):
        stapes.load(digits.WHISTLE, backend="gpu")


def test_auto_leaves_a_software_device_alone(hardware, warnings):
    hardware[:] = [hardware[0]._replace(kind="CPU")]
    assert [type(stapes.load(digits.WHISTLE).executor) for _ in range(2)] == [CpuExecutor] * 2
    assert len(warnings) == 1


def test_without_any_device():
    nothing = {
        "VK_ICD_FILENAMES": "none.json",
        "VK_DRIVER_FILES": "none.json",
        "STAPES_BACKEND": "",
    }
    if command.finish(command.start("--list-devices", **nothing))[1]:
        pytest.skip("only Vulkan's devices can be hidden")
    for backend, status, prints in (("auto", 0, True), ("gpu", 1, False)):
        process = command.start(
            needs.SAMPLE, "-m", digits.NEMOTRON, "--backend", backend, **nothing
        )
        code, out, err = command.finish(process)
        assert (code, bool(out), err.count("no device was found")) == (status, prints, 1)


def test_the_commands(run, adapters, nemotron, tmp_path):
    assert adapters[0].name in run("--list-devices")[1]
    line = ["-m", nemotron.path, "--backend", "gpu", "--device", 0]
    report = json.loads(run("bench", *line, "-r", 1, "--format", "json")[1])
    assert adapters[0].name in report["kernels"]
    assert run("validate", *line)[0] == 0
    assert json.loads(run("batch", needs.SAMPLE, *line)[1])["text"]
    for wrong, cause in (
        (["gpu", "--device", 99], "no device 99"),
        (["cpu", "--device", 0], "--device"),
    ):
        status, _, err = run(needs.SAMPLE, "-m", nemotron.path, "--backend", *wrong)
        assert (status, cause in err) == (1, True)
