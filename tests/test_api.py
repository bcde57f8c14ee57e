"""The public interface."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import stapes
from support import needs
from support.stand_in import WIDTH, noise


def test_importing_the_package_imports_nothing_heavy():
    code = "import stapes, sys; assert 'numpy' not in sys.modules; from stapes import *; load, Word"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_transcript_reads_as_attributes_keys_and_json(model):
    result = model.transcribe(noise(0.8), "de", vad=False)
    assert result["text"] == result.text == str(result) != ""
    assert (result.language, result.duration) == ("de", 0.8)
    assert min(result.ttft_ms, result.decode_tps) > 0
    assert json.loads(json.dumps(result.to_dict()))["tokens"][0]["id"] == result.tokens[0].id
    with pytest.raises(KeyError):
        result["to_dict"]


def test_paths_files_and_samples_give_the_same_tokens(model):
    samples = np.frombuffer(needs.SAMPLE.read_bytes()[44:], "<i2") / 32768
    with needs.SAMPLE.open("rb") as file:
        forms = [needs.SAMPLE, str(needs.SAMPLE), file, samples, samples.tolist()]
        first, *others = (model.transcribe(audio).tokens for audio in forms)
    assert first
    assert all(other == first for other in others)


@pytest.mark.parametrize("samples", [[], noise(0.05), np.zeros(40000), np.full(8000, 0.25)])
@pytest.mark.parametrize("vad", [None, False])
def test_audio_that_cannot_hold_a_word_gives_an_empty_transcript(model, samples, vad):
    result = model.transcribe(samples, vad=vad)
    assert (result.text, result.language, result.segments) == ("", "", [])
    assert result.duration == len(samples) / 16000


def test_embeddings_have_a_row_for_every_20_ms(model):
    samples = noise(2.31)
    rows = model.embed(samples)
    assert (rows.shape, rows.dtype) == ((116, WIDTH), np.float32)
    assert_array_equal(rows[50:100], stapes.embed(samples[16000:32000], model))
    assert model.embed([]).shape == (0, WIDTH)


def test_the_reference_back_end_gives_the_same_tokens(folder):
    fast, exact = (stapes.load(folder, "f32", backend) for backend in ("cpu", "reference"))
    assert exact.executor.name == "reference"
    tokens = [
        [t.id for t in m.transcribe(noise(1.5), beam_size=3, vad=False).tokens]
        for m in (fast, exact)
    ]
    assert tokens[0] == tokens[1] != []


def test_many_threads_share_one_model(model):
    def work(seed):
        result = model.transcribe(noise(0.3 + seed / 10, seed), beam_size=1 + seed % 4, vad=False)
        return result.tokens, result.segments

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(16))) == list(map(work, range(16)))


def test_transcribe_keeps_its_model_loaded(model, tmp_path):
    (path := tmp_path / "copy.gguf").write_bytes(model.path.read_bytes())
    first = stapes.transcribe(needs.SAMPLE, path, language="fr")
    path.unlink()
    assert stapes.transcribe(needs.SAMPLE, model=path, language="fr").tokens == first.tokens


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"language": "klingon"}, "'klingon'. Use one of these codes: de en fr"),
        ({"language": ["en", "xx"]}, "'xx'"),
        ({"language": 7}, "a code or a list"),
        ({"track": -1}, "from 0 to 999"),
        ({"beam_size": 0}, "from 1 to 32"),
        ({"beam_size": 2.5}, "whole number"),
        ({"keywords": ["stapes", 7]}, "Keyword 2 must be text"),
        ({"keywords": ["x" * 201]}, "up to 200 characters"),
        ({"keywords": ["x"] * 100_001}, "limit is 100,000"),
    ],
)
def test_bad_options_are_refused(model, options, cause):
    with pytest.raises(stapes.OptionError, match=cause):
        model.transcribe(noise(1), **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"quant": "int3"}, "Q4_K_M"),
        ({"backend": "abacus"}, "cpu"),
        ({"threads": 0}, "from 1 to 256"),
        ({"depth": 2}, "all of its layers"),
    ],
)
def test_bad_loading_options_are_refused(model_file, options, cause):
    with pytest.raises(stapes.OptionError, match=cause):
        stapes.load(model_file, **options)
