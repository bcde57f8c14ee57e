"""How many workers the free memory holds."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from stapes.registry.packed import is_packed

log = logging.getLogger("stapes")

_BYTES_BESIDE_THE_MODEL = 250 << 20
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, which version 2 leaves unnamed: the limit, the use, and the prefix in memory.stat.
_GROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def fit_workers(workers: int, model: Path, *, chosen: bool) -> int:
    """As many of `workers` as fit, and at least one. A number that the user has chosen is kept."""
    size, free = model.stat().st_size, free_memory()
    shared = size if is_packed(model) else 0  # one mapped copy serves every worker
    each = size - shared + _BYTES_BESIDE_THE_MODEL
    fitting = max((free - shared) // each, 1)
    if workers <= fitting:
        return workers
    beside = f" beside the {shared >> 20} MiB that they share" if shared else ""
    cause = f"each needs about {each >> 20} MiB of memory{beside}, and {free >> 20} MiB is free"
    if chosen:
        log.warning("%d workers may not fit: %s. Try --workers %d.", workers, cause, fitting)
        return workers
    log.info("Using %d of %d workers: %s.", fitting, workers, cause)
    return fitting


def free_memory() -> int:
    """The bytes that can be had without swapping, and within the limits of a container."""
    return max(min([psutil.virtual_memory().available, *_room_in_groups()]), 0)


def _room_in_groups() -> Iterator[int]:
    """In this process's cgroup and each above it. A container may see only the top one."""
    try:
        lines = _OWN_GROUPS.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return
    for line in lines:
        _, controller, name = line.split(":", 2)
        if controller in _GROUP_FILES:
            own = PurePosixPath(name.lstrip("/"))
            for group in (own, *own.parents):
                with suppress(OSError, ValueError):  # no such group, or the limit is "max"
                    yield _room(_GROUPS / controller / group, *_GROUP_FILES[controller])


def _room(group: Path, limit: str, use: str, prefix: str) -> int:
    """Cached files count as use, but give way when memory is wanted."""
    room = int((group / limit).read_text()) - int((group / use).read_text())
    with suppress(OSError):
        counts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        room += sum(int(counts.get(f"{prefix}{x}_file", 0)) for x in ("active", "inactive"))
    return room
