"""The executor of the back end "auto", where a GPU may be had."""

from functools import cached_property

from stapes.engine.cpu import CpuBackedExecutor, CpuExecutor
from stapes.engine.executor import Executor, Stage
from stapes.engine.program import Matrix, Program
from stapes.engine.storage import Stored


class AutoExecutor(CpuBackedExecutor):
    """Holds a CPU and a GPU for each model to choose from. What it is given runs on the CPU."""

    def __init__(self, cpu: CpuExecutor) -> None:
        self.cpu, self.name, self.threads = cpu, cpu.name, cpu.threads

    @cached_property
    def gpu(self) -> Executor:
        """Started when first asked for, which takes a second. It is `cpu` if there is no GPU."""
        from stapes.engine.gpu.executor import create

        return create(self.cpu, None, required=False)

    def matrix(self, stored: Stored, compact: bool = False) -> Matrix:
        return self.cpu.matrix(stored, compact)

    def compile(self, program: Program) -> Stage:
        return self.cpu.compile(program)
