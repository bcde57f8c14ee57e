"""A batch takes no more workers than the free memory holds."""

from types import SimpleNamespace

import psutil
import pytest

from stapes.batch import memory
from support import digits, needs

MIB = 1 << 20
WORKER = digits.WHISTLE.stat().st_size + 250 * MIB


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets the available bytes, the text of /proc/self/cgroup, and the groups' files."""

    def machine(available, own=None, files=None):
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=available))
        monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
        monkeypatch.setattr(memory, "_GROUPS", tmp_path)
        for name, value in (({"own": own} if own else {}) | (files or {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{value}\n")

    return machine


def version_2(group, limit, use, stat="anon 1"):
    files = {"memory.max": limit, "memory.current": use, "memory.stat": stat}
    return {group + name: value for name, value in files.items()}


VERSION_1 = {
    "memory/memory.limit_in_bytes": 600,
    "memory/memory.usage_in_bytes": 500,
    "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 30",
}


@pytest.mark.parametrize(
    ("own", "files", "free"),
    [
        (None, {}, 1000),
        ("0::/", version_2("", "max", 100), 1000),
        ("0::/", version_2("", 5000, 100), 1000),
        ("0::/", version_2("", 600, 500, "active_file 20\ninactive_file 30"), 150),
        ("0::/", version_2("", 600, 700), 0),
        ("0::/a/b:c", version_2("a/", 600, 400) | version_2("a/b:c/", 500, 100), 200),
        ("4:memory:/docker/unseen\n1:cpu,cpuacct:/\n0::/", VERSION_1, 130),
    ],
)
def test_free_memory_is_the_least_that_any_limit_leaves(machine, own, files, free):
    machine(1000, own, files)
    assert memory.free_memory() == free


def test_this_machine_s_free_memory_is_read():
    assert 0 < memory.free_memory() <= psutil.virtual_memory().total


@pytest.mark.parametrize(
    ("room", "options", "started", "note"),
    [
        (8, [], (8, 1), None),
        (2.9, [], (2, 4), "Using 2 of 8 workers: each needs about 25"),
        (0.5, [], (1, 8), "Using 1 of 8 workers"),
        (2, ["--workers", 2], (2, 4), None),
        (2, ["--workers", 4, "-q"], (4, 2), "4 workers may not fit"),
    ],
)
def test_memory_lowers_only_the_default_and_says_so(
    run, machine, monkeypatch, tmp_path, room, options, started, note
):
    def run_in_processes(job, clips, workers, threads):
        calls.append((workers, threads))
        yield from ()

    calls = []
    machine(int(room * WORKER))
    monkeypatch.setattr("stapes.engine.native.usable_cpus", lambda: 8)
    monkeypatch.setattr("stapes.batch.processes.run_in_processes", run_in_processes)
    for i in range(9):
        (tmp_path / f"{i}.wav").write_bytes(needs.SAMPLE.read_bytes())
    status, _, err = run("batch", tmp_path, "-m", digits.WHISTLE, *options)
    notes = [line for line in err.splitlines() if "memory" in line]
    assert (status, calls) == (0, [started])
    assert [line.startswith(note) for line in notes] == [True] * bool(note)
