"""The runtime around the kernels: threads, checks, memory and the choice of instruction set."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from stapes import EngineError, OptionError
from stapes.engine.cpu import CpuExecutor
from stapes.engine.memory import place_temporaries
from stapes.engine.native import supported_isas
from stapes.engine.ops import KVCache, Linear, Ops
from stapes.engine.program import Instruction, Program, Tensor
from stapes.engine.storage import DType, Stored
from stapes.formats.quantize import quantize
from support import needs, replay

X = np.random.default_rng(0).standard_normal((200, 256), np.float32)


def block(executor, dtype=DType.Q8_0):
    square = np.random.default_rng(1).standard_normal((256, 256), np.float32) / 16
    ops, layer = Ops("block"), Linear(executor.matrix(quantize(square, dtype)))
    x = ops.input("rows", 256)
    h = ops.linear(x, layer, activation="gelu")
    y = ops.linear(ops.attend(h, ops.pack_kv(h, x, 4, dtype)), layer, residual=x)
    return executor.compile(ops.finish(y))


@pytest.mark.parametrize("isa", supported_isas())
@pytest.mark.parametrize("dtype", [DType.F32, DType.Q8_0, DType.Q5_K])
def test_results_do_not_depend_on_the_thread_count(isa, dtype):
    alone, *others = (block(CpuExecutor(threads, isa), dtype)(X)[0] for threads in (1, 2, 7))
    for other in others:
        assert_array_equal(other, alone)


def test_many_threads_share_a_stage():
    stage, inputs = block(CpuExecutor(2)), [X[: 1 + 3 * i] for i in range(64)]
    expected = [stage(x)[0] for x in inputs]
    with ThreadPoolExecutor(8) as pool:
        for (got,), alone in zip(pool.map(stage, inputs), expected, strict=True):
            assert_array_equal(got, alone)


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_use_its_parent_s_stage():
    stage = block(CpuExecutor(3))
    (expected,) = stage(X)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(stage(X)[0], expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="sets a CPU affinity")
def test_the_default_thread_count_follows_the_affinity():
    code = (
        f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}]);"
        "from stapes.engine.cpu import CpuExecutor; print(CpuExecutor().threads)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1\n"


@pytest.mark.parametrize("isa", supported_isas())
def test_a_setting_forces_each_instruction_set(monkeypatch, isa):
    monkeypatch.setenv("STAPES_ISA", isa)
    assert CpuExecutor(1).name == isa


def test_an_instruction_set_that_the_cpu_lacks_is_refused(monkeypatch):
    monkeypatch.setenv("STAPES_ISA", "avx2" if "armv8" in supported_isas() else "neon")
    with pytest.raises(OptionError, match=r"STAPES_ISA to one of .*portable"):
        CpuExecutor(1)


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("cpu", "isas"), [("cortex-a53", ["armv8"]), ("neoverse-n1", ["neon", "armv8"])]
)
def test_an_older_arm_cpu_gets_only_what_it_can_run(cpu, isas):
    qemu, *rest = replay.build("arm64")
    older = [qemu, "-cpu", cpu, *rest]
    assert [isa for isa in ("i8mm", "neon", "armv8") if replay.can_run(older, isa)] == isas
    newest = block(replay.ReplayExecutor(replay.build("arm64"), "i8mm", 2))(X[:9])[0]
    assert_array_equal(block(replay.ReplayExecutor(older, isas[0], 2))(X[:9])[0], newest)
    executor = replay.ReplayExecutor(older, "portable", 2)
    assert_array_equal(block(executor)(X[:9])[0], block(CpuExecutor(1, "portable"))(X[:9])[0])


@pytest.mark.skipif("amx" not in supported_isas(), reason="needs a CPU with AMX")
def test_amx_gives_the_results_of_vnni():
    assert_array_equal(*(block(CpuExecutor(2, isa))(X)[0] for isa in ("amx", "avx512vnni")))


@pytest.mark.toolchain
@pytest.mark.skipif("avx2" not in supported_isas(), reason="emulates older x86 CPUs")
@pytest.mark.parametrize(("cpu", "isa"), [("Nehalem", "portable"), ("Haswell", "avx2")])
def test_an_older_x86_cpu_meets_no_illegal_instruction(cpu, isa):
    needs.programs("qemu-x86_64")
    code = (
        "import test_executor as t; e = t.CpuExecutor(2);"
        "print(e.name, t.block(e)(t.X[:9])[0].tobytes().hex())"
    )
    paths = os.pathsep.join(str(needs.ROOT / folder) for folder in ("tests", "tests/engine"))
    settings = {"PYTHONPATH": paths, "OPENBLAS_CORETYPE": cpu}  # OpenBLAS goes by the CPU's maker
    command = ["qemu-x86_64", "-cpu", cpu, sys.executable, "-c", code]
    output = subprocess.check_output(command, env=os.environ | settings, text=True)
    assert output.split() == [isa, block(CpuExecutor(1, isa))(X[:9])[0].tobytes().hex()]


@pytest.mark.parametrize(
    "wrong", [X[:, :128].copy(), X.astype(np.float64), np.asfortranarray(X), X[0], X[:0]]
)
def test_an_array_of_the_wrong_shape_or_type_never_reaches_native_code(wrong):
    with pytest.raises(EngineError):
        block(CpuExecutor(1))(wrong)


def test_shapes_are_checked_when_a_program_is_recorded():
    ops, layer = Ops("test"), Linear(CpuExecutor(1).matrix(Stored.of(np.eye(4))))
    with pytest.raises(EngineError, match="expected"):
        ops.linear(ops.input("rows", 5), layer)
    with pytest.raises(EngineError, match="expected"):
        ops.linear(ops.input("rows", 4), layer, residual=ops.input("others", 4))
    with pytest.raises(EngineError, match="3 equal parts"):
        ops.pack_kv(ops.input(2, 4), ops.input(2, 4), 3, DType.F32)


@pytest.mark.parametrize("wrong", [-1, 5, 2**31 - 1])
@pytest.mark.parametrize("which", range(6))
def test_indexes_are_checked_at_run_time(which, wrong):
    executor, ops = CpuExecutor(1), Ops("test")
    ids, paths, positions, spans = (ops.input(1, width, DType.I32) for width in (1, 1, 1, 3))
    x = ops.lookup(executor.matrix(Stored.of(np.eye(4))), ids)
    y = ops.attend_cached(x, x, x, KVCache(ops.input(4, 4), ops.input(4, 4), paths, positions), 1)
    stage = executor.compile(ops.finish(*ops.rank(y, x, spans, 1)))
    indexes, caches = np.array([[3, 3, 0, 0, 0, 4]], np.int32), np.zeros((2, 4, 4), np.float32)
    assert stage(*np.hsplit(indexes, [1, 2, 3]), *caches)[0].item() == 3
    indexes[0, which] = wrong
    with pytest.raises(EngineError, match="index"):
        stage(*np.hsplit(indexes, [1, 2, 3]), *caches)


@given(st.lists(st.tuples(st.integers(1, 500), st.integers(0, 99)), min_size=1, max_size=25))
def test_temporaries_that_are_alive_together_never_overlap(steps):
    made, ops, last_use = [], [], {}
    for time, (width, choice) in enumerate(steps):
        operands = (made[choice % time],) if time else ()
        made.append(Tensor(1, width))
        ops.append(Instruction("any", (made[-1],), operands))
        last_use |= dict.fromkeys(ops[-1].tensors, time)
    offsets, total = place_temporaries(Program("", (), tuple(ops), ()), {x: x.width for x in made})
    assert all(offsets[x] % 64 == 0 and offsets[x] + x.width <= total for x in made)
    for a, b in combinations(made, 2):
        if last_use[a] >= made.index(b):
            assert offsets[a] + a.width <= offsets[b] or offsets[b] + b.width <= offsets[a]
