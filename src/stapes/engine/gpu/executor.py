"""Sends the encoders to a GPU, and all else to the CPU, which takes over if the GPU fails."""

import logging
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache
from time import perf_counter
from typing import TypeVar

from stapes.engine.cpu import CpuBackedExecutor, CpuExecutor
from stapes.engine.executor import Executor, Stage, bind
from stapes.engine.gpu.link import Adapter, GpuFailure, Link
from stapes.engine.gpu.lowering import Lowering
from stapes.engine.gpu.stage import GpuProgram, GpuStage
from stapes.engine.program import Instruction, Matrix, Program, Tensor
from stapes.engine.storage import Array, Stored
from stapes.errors import EngineError

T = TypeVar("T")

log = logging.getLogger("stapes.gpu")  # its own, since -q hides this warning

ENCODERS = ("stem", "encoder")  # a decoder's steps are too small to be worth the round trip


class GpuExecutor(CpuBackedExecutor):
    """Runs the programs named in `stages` on a GPU, and the others on `cpu`.

    With `required`, a failure of the GPU is an error. Otherwise it is one warning. A matrix is not
    packed until a program shows which device needs it. The host keeps its copy of a matrix that is
    on the GPU, in case the CPU has to take over.
    """

    def __init__(
        self,
        cpu: CpuExecutor,
        link: Link,
        index: int,
        required: bool,
        stages: Collection[str] = ENCODERS,
    ) -> None:
        self.cpu, self.link, self._required, self._stages = cpu, link, required, stages
        self.adapter, self.threads = link.adapters()[index], cpu.threads
        self.name = f"{self.adapter.name} ({self.adapter.api}) and {cpu.name}"
        self.max_bytes, self.subgroups = link.call("open", index)
        self._stored: dict[Tensor, tuple[Stored, bool]] = {}
        self._packed: dict[Tensor, Matrix] = {}
        self._lock, self._has_failed = threading.RLock(), False

    def matrix(self, stored: Stored, compact: bool = False) -> Matrix:
        matrix = Matrix(stored.shape[0], stored.shape[1], stored.dtype)
        self._stored[matrix] = stored, compact
        return matrix

    def compile(self, program: Program) -> Stage:
        matrices = {x for op in program.instructions for x in op.operands if isinstance(x, Matrix)}
        is_wanted = program.name in self._stages and Lowering.covers(program)
        if not is_wanted or not matrices <= self._stored.keys():
            return self._on_cpu(program)
        lowering = Lowering(program, lambda x: self._stored[x][0], self.max_bytes)
        compiled = self._try_on_gpu(
            lambda: GpuProgram(self.link, program, lowering, self.subgroups)
        )
        on_cpu = cache(lambda: self._on_cpu(program))
        whole = Program(program.name, (), (Instruction("gpu", (), ()),), ())  # as it is profiled

        def bound(*last: Array) -> Stage:
            on_gpu = self._try_on_gpu(lambda: GpuStage(compiled, last)) if compiled else None
            fallback = cache(lambda: bind(on_cpu(), *last))

            def run(*first: Array) -> Sequence[Array]:
                began = perf_counter()
                outputs = self._try_on_gpu(lambda: on_gpu(*first)) if on_gpu else None
                if outputs is None:
                    return fallback()(*first)
                if profile := self.profile:
                    profile.add(whole, {}, [perf_counter() - began])
                return outputs

            return run

        stage = bound()
        vars(stage)["bind"] = bound  # for `executor.bind`
        return stage

    def _try_on_gpu(self, work: Callable[[], T]) -> T | None:
        """Return the result of `work`, or None if the GPU fails or has failed before."""
        try:
            return None if self._has_failed else work()
        except GpuFailure as failure:
            with self._lock:
                if self._required or not self._has_failed:
                    give_up(failure, self._required)
                self._has_failed, self.name = True, self.cpu.name
                self.link.close()
            return None

    def _on_cpu(self, program: Program) -> Stage:
        def packed(x: Tensor | None) -> Tensor | None:
            if x and x in self._stored:
                self._packed[x] = self.cpu.matrix(*self._stored.pop(x))
            return self._packed.get(x, x) if x else None

        with self._lock:
            ops = [
                replace(x, operands=tuple(map(packed, x.operands))) for x in program.instructions
            ]
        return self.cpu.compile(replace(program, instructions=tuple(ops)))


def give_up(failure: GpuFailure, required: bool) -> None:
    if required:
        raise EngineError(f"The GPU cannot be used: {failure}. Use the back end cpu.") from None
    log.warning("The GPU cannot be used: %s. Going on with the CPU.", failure)


_lacks_hardware = False  # looking takes a second, so it is done once


def create(cpu: CpuExecutor, device: int | None, required: bool) -> Executor:
    """Create an executor on a GPU, or return `cpu` if there is none and none is `required`.

    The default device is the first discrete GPU, or else an integrated one. A software device is
    taken only if `required`.
    """
    global _lacks_hardware
    if _lacks_hardware and not required and device is None:
        return cpu
    try:
        link = Link()
        adapters = link.adapters()
        if device is None:
            usable = [x for x in adapters if x.is_hardware or required]
            if not usable:
                _lacks_hardware = True
                raise GpuFailure(
                    "no device was found. Check its driver, or `stapes --list-devices`"
                )
            best = min(usable, key=lambda x: (not x.is_hardware, x.kind != "DiscreteGPU"))
            device = adapters.index(best)
        elif device >= len(adapters):
            raise GpuFailure(f"there is no device {device}. See `stapes --list-devices`")
        return GpuExecutor(cpu, link, device, required)
    except GpuFailure as failure:
        give_up(failure, required)
        return cpu


def list_adapters() -> list[Adapter]:
    try:
        return Link().adapters()
    except GpuFailure as failure:
        raise EngineError(f"The devices cannot be listed: {failure}.") from None
