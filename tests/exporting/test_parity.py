"""The C library gives Python's results: the same tokens, times and probabilities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import stapes
from stapes.api import Model
from stapes.audio.source import read_all
from stapes.engine.cpu import CpuExecutor
from stapes.engine.native import supported_isas
from stapes.registry.store import fetch
from support import digits, needs, stand_in
from support.runner import ON_REQUEST, assert_same, expected
from support.sound import SPEECH, silence

pytestmark = pytest.mark.toolchain

DIGIT_KEYWORDS = "seven,four five,sixty,ninety two"
NAMES = "Siobhan,smallest bone,Ears"


def strings(count):
    return [samples for _, samples, _ in digits.held_out()[:count]]


def awkward():
    """Nothing, less than a frame, less than a word, silence, faint, and two windows with pauses."""
    first, *others = strings(17)
    long = np.concatenate([np.pad(x, (0, i % 5 * 9000)) for i, x in enumerate(others)])
    return [
        first[:0],
        first[:159],
        first[:161],
        first[3000:9000],
        silence(2),
        first / 100 + 0.01,
        long,
    ]


def check(runner, export, name, clips, quant=None, **options):
    file, source = export(name, quant)
    got = runner.results(file, clips, **options)
    assert_same(got, expected(stapes.load(source, quant), clips, **options))
    return got


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"keywords": DIGIT_KEYWORDS, "word_timestamps": True},
        {"feed_ms": 170, "keywords": "Nine"},
        {"feed_ms": 2500},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["whistle", "nemotron"])
def test_the_trained_fixtures(runner, export, name, options):
    results = check(runner, export, name, strings(6) + awkward(), **options)
    transcripts = [result for result in results if "duration" in result]
    assert transcripts[0]["text"] == digits.held_out()[0][0]
    assert transcripts[-1]["segments"][-1]["end"] > 40


@pytest.mark.parametrize(
    ("name", "quant", "options"),
    [
        ("whistle", "F32", {"vad": False, "beam_size": 2, "segment_timestamps": True}),
        ("nemotron", "F16", {"vad": True}),
        ("nemotron", "Q4_K_M", {"att_context_right": 0, "feed_ms": 37}),
    ],
)
def test_their_other_options(runner, export, name, quant, options):
    check(runner, export, name, awkward(), quant, **options)


@pytest.mark.parametrize(
    "options", [{"vad": False, "word_timestamps": True}, {"vad": False, "beam_size": 3}], ids=str
)
def test_a_whisper_that_loops_and_spells_broken_characters(runner, export, folder, options):
    clips = [stand_in.noise(seconds, seed) for seed, seconds in enumerate([0.3, 0.8, 1, 2.4])]
    results = check(runner, export, folder, clips, **options)
    assert any("\ufffd" in result["text"] for result in results)


@pytest.mark.hub
def test_whisper_tiny_on_a_sample(runner, export):
    (result,) = check(
        runner, export, "whisper-tiny", [SPEECH], keywords=NAMES, word_timestamps=True
    )
    assert len(result["words"]) == len(needs.SAMPLE_WORDS.split())


@pytest.mark.hub
def test_whisper_tiny_on_a_change_of_language(runner, export):
    clip = read_all(needs.shared("hard-cases", "english-german.opus"))
    (result,) = check(runner, export, "whisper-tiny", [clip])
    assert {segment["language"] for segment in result["segments"]} == {"en", "de"}


@pytest.mark.parametrize("quant", ["Q8_0", "F16", "Q4_K_M"])
def test_parakeet_in_each_precision(runner, export, parakeet_folder, quant):
    (result,) = check(runner, export, parakeet_folder, [SPEECH], quant, word_timestamps=True)
    assert result["words"]


@pytest.mark.hub
def test_parakeet_on_real_speech(runner, export):
    if not needs.TEST_SLOW:
        pytest.skip("downloads and exports 0.7 GB, so it runs only with STAPES_TEST_SLOW=1")
    names = ["jfk.wav", "librispeech-260-123440.flac"]
    clips = [read_all(needs.shared("speech", "long", "audio", name)) for name in names]
    short, long = check(runner, export, "parakeet", clips, word_timestamps=True)
    assert "fellow Americans" in short["text"]
    assert long["words"][-1]["end"] > 60


@pytest.mark.parametrize("name", ["whistle", "nemotron", "whisper", "parakeet"])
def test_embeddings(runner, export, folder, parakeet_folder, name):
    file, source = export({"whisper": folder, "parakeet": parakeet_folder}.get(name, name))
    clips = [SPEECH[:40001], SPEECH[:0]]
    for got, samples in zip(runner.results(file, clips, "--embed"), clips, strict=True):
        assert_allclose(
            np.float32(got).ravel(), stapes.embed(samples, source).ravel(), rtol=0, atol=0
        )


ARM_ISAS = {"i8mm", "neon", "armv8"}


def on_another_target(target, export, name, clips, **options):
    """Python runs the same arithmetic, if this CPU can. NEON's fused products round differently."""
    (_, runner), (file, source) = target, export(name)
    options["word_timestamps"] = True
    about, *got = runner.results(file, clips, "--describe", **options)
    isa = about["isa"] if about["isa"] in supported_isas() else "portable"
    wanted = expected(Model(fetch(source), CpuExecutor(None, isa)), clips, **options)
    assert all(result["words"] for result in got)
    assert_same(got, wanted, probability=0.05 if about["isa"] in ARM_ISAS - {isa} else 2e-6)
    return got


@pytest.mark.parametrize("name", ["whistle", "nemotron"])
def test_the_trained_fixtures_on_other_targets(target, export, name):
    on_another_target(target, export, name, strings(3), keywords=DIGIT_KEYWORDS)


@pytest.mark.hub
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("target", ["wasi", *ON_REQUEST], indirect=True)
def test_whisper_tiny_on_other_targets(target, export):
    speech = read_all(needs.shared("speech", "long", "audio", "jfk.wav"))
    on_another_target(target, export, "whisper-tiny", [speech], keywords="Americans,country")


@pytest.mark.hub
@pytest.mark.parametrize("target", ["wasi"], indirect=True)
def test_whisper_tiny_in_a_script_without_spaces(target, export):
    """Told that French is Chinese, it writes Chinese."""
    records = needs.manifest("speech", "fleurs", "manifest.jsonl")
    clip = read_all(next(x["audio"] for x in records if x["language"] == "fr"))[:60000]
    (result,) = on_another_target(target, export, "whisper-tiny", [clip], language="ZH-cn")
    assert len(result["words"]) > len(result["text"].split())
