"""The CPU executor, which replays programs in the native library of native/runtime."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from queue import Empty, SimpleQueue

import numpy as np

from stapes.engine import native
from stapes.engine.executor import Executor, Stage
from stapes.engine.fusion import fuse
from stapes.engine.memory import Arena, Bytes, aligned
from stapes.engine.ops import Linear, Ops
from stapes.engine.plans import ArraySpec, Plan, Planner
from stapes.engine.profile import Profile
from stapes.engine.program import Matrix, Program, Tensor
from stapes.engine.storage import Array, DType, Stored
from stapes.errors import EngineError, require_count

MAX_THREADS = 256

# A decoder step has too few tasks to occupy more threads than this.
_MAX_DEFAULT_THREADS = 16


class CpuExecutor(Executor):
    """Runs programs on the CPU.

    The instruction set `isa` defaults to STAPES_ISA, and then to the fastest that the CPU has.
    """

    def __init__(self, threads: int | None = None, isa: str | None = None) -> None:
        if threads is not None:
            require_count("threads", threads, MAX_THREADS)
        self.name = isa or os.environ.get("STAPES_ISA") or native.supported_isas()[0]
        self.threads = int(threads or min(native.usable_cpus(), _MAX_DEFAULT_THREADS))
        self.engine = native.Engine(self.name, self.threads)
        self._arena = Arena()
        self._workspaces: SimpleQueue[Bytes] = SimpleQueue()

    def matrix(self, stored: Stored, compact: bool = False) -> Matrix:
        return self._pack(*to_pack(stored, compact), self._arena.take)

    def product(self, x: Tensor, stored: Stored) -> Tensor:
        ops, layer = Ops("once"), Linear(self._pack(stored, stored.dtype, aligned))
        return self.constant(self.compile(ops.finish(ops.linear(x, layer)))()[0])

    def _pack(self, stored: Stored, dtype: DType, allocate: Callable[[int], Bytes]) -> Matrix:
        rows, width = stored.shape
        packed = allocate(self.engine.packed_size(dtype, rows, width))
        self.call("pack", [(packed, rows, width, dtype), (stored.data, rows, width, stored.dtype)])
        return Matrix(rows, width, dtype, packed)

    def call(
        self, op: str, buffers: Sequence[tuple[Array, int, int, DType]], ints: Sequence[int] = ()
    ) -> None:
        """Run one native op that is no part of a program, on (array, rows, width, type) buffers."""
        instruction = self.engine.instruction(op, range(len(buffers)), ints)
        table = [(array.ctypes.data, *layout) for array, *layout in buffers]
        self.engine.run(np.array([instruction], native.INSTRUCTION), np.array(table, native.BUFFER))

    def compile(self, program: Program) -> Stage:
        program = fuse(program)
        planner = Planner(program, self.engine)
        index: dict[Tensor | None, int] = {x: i for i, x in enumerate(planner.tensors)}
        records = [
            self.engine.instruction(op.op, [index.get(x, -1) for x in op.tensors], op.ints, op.real)
            for op in program.instructions
        ]
        instructions = np.array(records, native.INSTRUCTION)

        def bind(*last: Array) -> Stage:
            first = len(program.inputs) - len(last)
            fixed = [x.ctypes.data for x in last]

            @lru_cache(16)
            def prepare(*lengths: int) -> Plan:
                plan = planner.plan(**program.counts([*lengths, *map(len, last)]))
                _check(program, plan.inputs[first:], last)
                buffers = plan.buffers.copy()
                buffers["data"][first : len(program.inputs)] = fixed
                return replace(plan, buffers=buffers, inputs=plan.inputs[:first])

            def run(*arrays: Array) -> Sequence[Array]:
                return self._run(program, instructions, prepare(*map(len, arrays)), arrays)

            return run

        stage = bind()
        vars(stage)["bind"] = bind  # for `executor.bind`
        return stage

    def _run(
        self, program: Program, instructions: Array, plan: Plan, arrays: Sequence[Array]
    ) -> list[Array]:
        _check(program, plan.inputs, arrays)
        outputs = [spec.allocate() for spec in plan.outputs]
        workspace = self._borrow(plan.workspace_bytes)
        buffers = plan.buffers.copy()
        addresses = buffers["data"]
        addresses[: len(arrays)] = [x.ctypes.data for x in arrays]
        addresses[len(program.inputs) : plan.temporaries.start] = [x.ctypes.data for x in outputs]
        addresses[plan.temporaries] += workspace.ctypes.data
        profile = self.profile
        seconds = np.zeros(len(instructions)) if profile else None
        self.engine.run(instructions, buffers, seconds)
        self._workspaces.put(workspace)
        if profile and seconds is not None:
            profile.add(program, plan.counts, seconds)
        return outputs

    def _borrow(self, size: int) -> Bytes:
        """Reuse an earlier run's workspace if one fits, since its pages are already mapped."""
        try:
            workspace = self._workspaces.get_nowait()
        except Empty:
            return aligned(size)
        return workspace if len(workspace) >= size else aligned(size)


class CpuBackedExecutor(Executor):
    """An executor that has a CPU beside it, which keeps its profile and computes its constants."""

    cpu: CpuExecutor

    @property
    def profile(self) -> Profile | None:
        return self.cpu.profile

    @profile.setter
    def profile(self, profile: Profile | None) -> None:
        self.cpu.profile = profile

    def product(self, x: Tensor, stored: Stored) -> Tensor:
        return self.cpu.product(x, stored)


def to_pack(stored: Stored, compact: bool) -> tuple[Stored, DType]:
    """Return the tensor that the `pack` op should read, and the type that it should write."""
    if not compact or stored.dtype.block_size > 1 or stored.shape[1] % DType.Q8_0.block_size:
        return stored, stored.dtype
    halves = stored if stored.dtype == DType.F16 else Stored.of(stored.floats(), DType.F16)
    return halves, DType.Q8_0


def _check(program: Program, specs: Sequence[ArraySpec], arrays: Sequence[Array]) -> None:
    for spec, array in zip(specs, arrays, strict=True):
        if array.shape != spec.shape or array.dtype != spec.dtype or not array.flags.c_contiguous:
            raise EngineError(
                f"{program.name}: an input must be a contiguous {spec.dtype} array of "
                f"shape {spec.shape}, not {array.dtype} {array.shape}."
            )
