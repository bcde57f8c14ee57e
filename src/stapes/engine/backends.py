"""Chooses among the CPU, GPU and reference executors."""

import os
from importlib.util import find_spec

from stapes.engine.executor import Executor
from stapes.errors import OptionError

BACKENDS = ("auto", "cpu", "gpu", "vulkan", "metal", "reference")  # vulkan and metal mean gpu


def create_executor(backend: str = "auto", threads: int | None = None) -> Executor:
    """Create the executor for a back end, which may end in a device's number: "gpu:1".

    STAPES_BACKEND, if it is set, replaces "auto".
    """
    if backend == "auto":
        backend = os.environ.get("STAPES_BACKEND") or "auto"
    kind, colon, device = str(backend).partition(":")
    if kind not in BACKENDS or (colon and (kind in ("cpu", "reference") or not device.isdecimal())):
        raise OptionError(f"There is no back end {backend!r}. Choose {', '.join(BACKENDS)}.")
    if kind == "reference":
        from stapes.engine.reference import ReferenceExecutor

        return ReferenceExecutor()
    from stapes.engine.cpu import CpuExecutor

    cpu = CpuExecutor(threads)
    if kind == "cpu" or (backend == "auto" and find_spec("wgpu") is None):
        return cpu
    if backend == "auto":
        from stapes.engine.auto import AutoExecutor

        return AutoExecutor(cpu)
    from stapes.engine.gpu.executor import create

    return create(cpu, int(device) if colon else None, required=kind != "auto")
