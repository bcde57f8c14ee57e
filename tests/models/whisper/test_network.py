"""The Whisper network: fast equals reference, cached equals whole, and both equal transformers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stapes.engine.batcher import Batcher
from stapes.engine.cpu import CpuExecutor
from stapes.engine.reference import ReferenceExecutor
from stapes.engine.sequences import Sequences
from stapes.formats.gguf import GgufFile
from stapes.formats.presets import PRESETS
from stapes.models.blocks import Weights
from stapes.models.whisper.network import Whisper
from stapes.registry.store import fetch
from support import needs, stand_in
from support.decoder import Decoder
from support.kernels import ReferenceOfPacked

TOKENS = [257, 258, 262, 266, 104, 105, 33]


def load(folder, preset, executor):
    with GgufFile(fetch(folder, preset)) as file:
        return Whisper(Weights(file, executor))


def forward(network, samples):
    """Return the encoder's output, and a decoder that cross-attends to it."""
    encoded = network.encode(network.features(samples))
    return encoded, Decoder(network.step, network.max_tokens, network.cross_kv(encoded))


@pytest.mark.parametrize("preset", PRESETS)
def test_the_native_path_equals_the_reference(folder, executor, preset):
    is_other_build = not isinstance(executor, CpuExecutor)
    if is_other_build and preset in ("Q6_K", "Q5_K_M") and not needs.TEST_SLOW:
        pytest.skip("is slow on the other builds, so it runs only with STAPES_TEST_SLOW=1")
    networks = load(folder, preset, executor), load(folder, preset, ReferenceOfPacked(executor))
    (got, fast), (expected, exact) = (forward(n, stand_in.noise(0.7)) for n in networks)
    tolerance = {"F32": 1e-5, "F16": 2e-4}.get(preset, 0.02)
    for a, b in ((got, expected), (fast.extend(TOKENS), exact.extend(TOKENS))):
        assert np.linalg.norm(a - b) / np.linalg.norm(b) < tolerance


@pytest.mark.parametrize("preset", ["F32", "Q8_0"])
def test_forking_beams_equal_each_sequence_run_whole(folder, preset):
    network, random = load(folder, preset, CpuExecutor(2)), np.random.default_rng(0)
    _, decoder = forward(network, stand_in.noise(1))
    decoder.extend(TOKENS)
    sequences = [TOKENS]
    while decoder.sequences.length < stand_in.POSITIONS:  # 20 beams also grow the KV cache, twice
        parents, tokens = random.integers(len(sequences), size=20), random.integers(256, size=20)
        logits = decoder.branch(parents, tokens)
        sequences = [[*sequences[p], t] for p, t in zip(parents, tokens, strict=True)]
    for row in (0, 19):
        decoder.sequences.rewind(3)
        assert_array_equal(decoder.extend(sequences[row][3:])[-1], logits[row])


@pytest.mark.parametrize("preset", ["F32", "Q8_0"])
@pytest.mark.parametrize("slots", [2, 4])
def test_batched_searches_get_what_they_would_alone(folder, preset, slots):
    network = load(folder, preset, CpuExecutor(2))

    def job(seed):
        random, samples = np.random.default_rng(seed), stand_in.noise(1, seed)
        encoded = network.encode(network.features(samples))
        sequences = Sequences(stand_in.POSITIONS, network.cross_kv(encoded))
        logits = yield from sequences.extend(TOKENS[: 1 + seed])
        logits, beams = logits[-1:], 1 + 5 * seed
        for _ in range(random.integers(30)):
            parents = random.integers(len(logits), size=beams)
            logits = yield from sequences.branch(parents, logits.argmax(1)[parents])
        return logits

    together = Batcher(network.step, slots).run(map(job, range(7)))
    for seed, logits in zip(range(7), together, strict=True):
        assert_array_equal(logits, Batcher(network.step).finish(job(seed)))


@pytest.mark.parametrize(("bands", "seconds"), [(80, 0.2), (80, 0.995), (128, 1)])
def test_the_reference_equals_transformers(tmp_path, bands, seconds):
    transformers, torch = needs.module("transformers"), needs.module("torch")
    folder, samples = stand_in.write_folder(tmp_path / "m", bands=bands), stand_in.noise(seconds)
    extractor = transformers.WhisperFeatureExtractor(feature_size=bands, chunk_length=1)
    features = extractor(samples, sampling_rate=16000, return_tensors="pt").input_features
    with torch.no_grad():
        theirs = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
        expected = theirs(features, decoder_input_ids=torch.tensor([TOKENS]))

    network = load(folder, "F32", ReferenceExecutor())
    encoded, decoder = forward(network, samples)
    assert_allclose(network.features(samples), features[0].T, atol=1e-4)
    assert_allclose(encoded, expected.encoder_last_hidden_state[0], atol=1e-4)
    assert_allclose(decoder.extend(TOKENS), expected.logits[0], atol=1e-4)
