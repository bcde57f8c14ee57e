"""The executor of the back end "auto", where a GPU may be had."""

from functools import cached_property

from stapes.engine.cpu import CpuExecutor
from stapes.engine.executor import Executor, Stage
from stapes.engine.profile import Profile
from stapes.engine.program import Matrix, Program, Tensor
from stapes.engine.storage import Stored


class AutoExecutor(Executor):
    """Holds a CPU and a GPU for each model to choose from. What it is given runs on the CPU."""

    def __init__(self, cpu: CpuExecutor) -> None:
        self.cpu, self.name, self.threads = cpu, cpu.name, cpu.threads

    @cached_property
    def gpu(self) -> Executor:
        """Started when first asked for, which takes a second. It is `cpu` if there is no GPU."""
        from stapes.engine.gpu.executor import create

        return create(self.cpu, None, required=False)

    @property
    def profile(self) -> Profile | None:
        return self.cpu.profile

    @profile.setter
    def profile(self, profile: Profile | None) -> None:
        self.cpu.profile = profile

    def matrix(self, stored: Stored, compact: bool = False) -> Matrix:
        return self.cpu.matrix(stored, compact)

    def product(self, x: Tensor, stored: Stored) -> Tensor:
        return self.cpu.product(x, stored)

    def compile(self, program: Program) -> Stage:
        return self.cpu.compile(program)
