"""Fixtures for the tests that need a GPU, or a software Vulkan driver."""

import pytest

from stapes.engine.cpu import CpuExecutor
from stapes.engine.gpu import executor as gpus
from stapes.engine.gpu.executor import GpuExecutor, list_adapters
from stapes.engine.gpu.link import Adapter, Link
from stapes.registry import faster
from support import needs


@pytest.fixture(scope="session", autouse=True)
def adapters():
    needs.module("wgpu")
    found = list_adapters()
    if not found:
        needs.missing("needs a GPU, or Mesa's software Vulkan (mesa-vulkan-drivers)")
    return found


@pytest.fixture(scope="session")
def gpu():
    """Runs the programs of `support.kernels` on the device, and fails if the CPU gets one."""
    executor = GpuExecutor(CpuExecutor(1), Link(), 0, True, ["test"])
    executor.cpu.compile = lambda program: pytest.fail(f"{program} did not run on the GPU")
    return executor


@pytest.fixture
def hardware(monkeypatch, adapters, tmp_path):
    """Makes `auto` take the first device for a real and fast one, and the second for a weaker."""
    monkeypatch.delenv("STAPES_BACKEND")
    monkeypatch.setenv("STAPES_CACHE", str(tmp_path))
    monkeypatch.setattr(gpus, "_lacks_hardware", False)
    listed = [adapters[0]._replace(kind="DiscreteGPU"), Adapter("other", "IntegratedGPU", "Vulkan")]
    monkeypatch.setattr(Link, "adapters", lambda _: listed)
    monkeypatch.setattr(
        faster, "encoding_seconds", lambda x: 1 if hasattr(x.executor, "link") else 2
    )
    return listed
