"""The packed weights in the cache: used when they are right, and never when they are not."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import stapes
from stapes.batch import memory
from stapes.engine.cpu import CpuExecutor
from stapes.engine.native import supported_isas
from stapes.formats.presets import PRESETS
from stapes.registry import packed, store
from support import nemotron_stand_in

SOUND = np.random.default_rng(0).normal(0, 0.1, 12000).astype(np.float32)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STAPES_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(packed, "MIN_BYTES", 0)
    monkeypatch.setattr(packed, "SPARE_BYTES", 0)


@pytest.fixture
def source(model_file, tmp_path):
    return shutil.copyfile(model_file, tmp_path / "model.gguf")


@pytest.fixture
def packings(monkeypatch):
    """Lists the quantised matrices that are packed."""
    shapes, pack = [], CpuExecutor._pack

    def counted(self, stored, dtype, allocate):
        if dtype.block_size > 1:
            shapes.append(stored.shape)
        return pack(self, stored, dtype, allocate)

    monkeypatch.setattr(CpuExecutor, "_pack", counted)
    return shapes


def files():
    return sorted(packed.packed_folder().glob("*.packed"))


def outcome(path):
    model = stapes.load(path)
    return model.embed(SOUND).tobytes(), model.transcribe(SOUND, vad=False).tokens


def unpacked(path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STAPES_KEEP_PACKED", "0")
        return outcome(path)


@pytest.mark.parametrize("family", ["whisper", "parakeet", "nemotron"])
def test_a_second_load_packs_nothing_and_gives_the_same_bits(family, request, tmp_path, packings):
    path = tmp_path / "model.gguf"
    if family == "nemotron":
        nemotron_stand_in.write_gguf(path, request.getfixturevalue("nemotron_weights"), "Q8_0")
    else:
        folder = request.getfixturevalue("folder" if family == "whisper" else "parakeet_folder")
        store.convert(folder, PRESETS["Q4_K_M"], path)
    expected = unpacked(path)
    assert packings
    assert not files()
    assert outcome(path) == expected
    packings.clear()
    assert (outcome(path), packings, len(files())) == (expected, [], 1)


def test_a_copy_of_a_model_shares_its_file(source, tmp_path, packings):
    expected = outcome(source)
    packings.clear()
    assert outcome(shutil.copyfile(source, tmp_path / "copy.gguf")) == expected
    assert (packings, len(files())) == ([], 1)


def test_each_instruction_set_has_its_own(source, monkeypatch):
    for isa in supported_isas():
        monkeypatch.setenv("STAPES_ISA", isa)
        assert outcome(source) == unpacked(source)
    assert len(files()) == len(supported_isas())


@pytest.mark.parametrize("tick", [0, 2 * 10**9], ids=["noted", "too new to note"])
def test_a_model_that_changes_but_keeps_its_size_and_time_is_packed_again(
    source, monkeypatch, tick
):
    monkeypatch.setattr(packed, "_CLOCK_TICK_NS", tick)
    before, status = outcome(source), source.stat()
    with source.open("r+b") as file:
        file.seek(status.st_size // 2)
        file.write(bytes(50_000))
    os.utime(source, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert outcome(source) == unpacked(source) != before


def test_a_known_model_is_not_read_again_to_recognise_it(source, monkeypatch):
    monkeypatch.setattr(packed, "_CLOCK_TICK_NS", 0)
    expected = outcome(source)
    monkeypatch.setattr(packed.integrity, "checksum", lambda _: pytest.fail("it was read"))
    assert outcome(source) == expected


DAMAGE = {
    "empty": lambda data: b"",
    "three bytes": lambda data: data[:3],
    "cut": lambda data: data[: len(data) // 2],
    "cut by a byte": lambda data: data[:-1],
    "cut at the start": lambda data: data[64:],
    "zeros": lambda data: bytes(len(data)),
    "weights": lambda data: data[:5000] + bytes(9000) + data[14000:],
    "index": lambda data: data.replace(b"256, 256", b"256, 255", 1),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_made_again(source, damage):
    expected = outcome(source)
    (file,) = files()
    whole = file.read_bytes()
    file.unlink()  # since the first model may still have it mapped
    file.write_bytes(DAMAGE[damage](whole))
    assert file.read_bytes() != whole
    assert (outcome(source), file.stat().st_size) == (expected, len(whole))


def test_a_file_that_was_only_touched_is_kept(source, packings):
    expected = outcome(source)
    files()[0].touch()
    packings.clear()
    assert (outcome(source), packings) == (expected, [])


def test_another_build_does_not_use_the_file(source, monkeypatch, packings):
    outcome(source)
    packings.clear()
    monkeypatch.setattr(packed, "build_id", lambda: 1)
    outcome(source)
    assert packings
    assert len(files()) == 1


@pytest.mark.parametrize("obstacle", ["a file in the way", "a full disk", "a failing write"])
def test_a_cache_that_cannot_be_written_costs_only_time(source, monkeypatch, obstacle, caplog):
    if obstacle == "a file in the way":
        store.cache_folder().write_text("")
    elif obstacle == "a full disk":
        monkeypatch.setattr(packed, "SPARE_BYTES", 1 << 60)
    else:
        monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    assert outcome(source) == unpacked(source)
    assert (files(), list(packed.packed_folder().glob("*.partial")), caplog.text) == ([], [], "")


def test_loads_that_start_together_pack_once(source, packings):
    expected = unpacked(source)
    once = len(packings)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(outcome, [source] * 3)) == [expected] * 3
    assert len(packings) == 2 * once


def test_the_file_of_a_deleted_model_goes_when_the_next_is_made(source, parakeet_folder):
    outcome(source)
    (old,) = files()
    source.unlink()
    outcome(parakeet_folder)
    assert (len(files()), old.exists()) == (1, False)


def test_the_command_shows_their_size_and_removes_them(source, run):
    assert "Packed" not in run("models")[1]
    model = stapes.load(source)
    expected, size = model.embed(SOUND), f"{files()[0].stat().st_size / 2**20:.0f} MiB"
    assert size in run("models")[1]
    if os.name == "nt":
        return  # where a file that is mapped cannot be removed
    assert run("models", "--remove-packed")[:2] == (0, f"Removed {size} of packed weights.\n")
    assert (files(), source.exists()) == ([], True)
    assert_array_equal(model.embed(SOUND), expected)


def test_a_batch_counts_the_shared_weights_once(source, monkeypatch):
    monkeypatch.setattr(packed, "_CLOCK_TICK_NS", 0)
    monkeypatch.setattr(memory, "free_memory", lambda: source.stat().st_size + 4 * (250 << 20))
    assert memory.fit_workers(4, source, chosen=False) == 3
    outcome(source)
    assert memory.fit_workers(4, source, chosen=False) == 4
