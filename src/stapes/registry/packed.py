"""Keeps a model's packed weights in the cache, so that the next load only maps them.

A packed file is named for the model's SHA-256 and the instruction set, and says which build of
stapes laid it out. One that is missing, stale or damaged is made again, or else done without.
"""

import gc
import os
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from stapes.engine import native
from stapes.engine.cpu import CpuExecutor
from stapes.engine.executor import Executor
from stapes.engine.packed_file import PackedFile, write_packed
from stapes.engine.program import Tensor
from stapes.files import remove_abandoned, replacing
from stapes.registry import integrity
from stapes.registry.store import cache_folder

T = TypeVar("T")
Loader = Callable[[Executor, dict[str, Tensor]], T]

MIN_BYTES = 32 << 20  # a smaller model packs in a hundredth of a second or two
SPARE_BYTES = 1 << 30  # of the disk, which a packed file must leave free

_MAX_WAIT_SECONDS = 60  # for another process that is packing the same model
_CLOCK_TICK_NS, _COARSE_TICK_NS = 50 * 10**6, 2 * 10**9  # the second where times are whole seconds
_UNUSABLE = (OSError, ValueError, LookupError, TypeError)


def packed_folder() -> Path:
    return cache_folder() / "packed"


def packed_bytes() -> int:
    total = 0
    for path in _packed_files():
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def is_packed(source: Path) -> bool:
    """Whether the processes that load this model will share one copy of its weights."""
    state = _state(source)
    digest = _known_digest(source, state) if _is_wanted(state) else None
    return bool(digest and any(packed_folder().glob(f"{digest[:32]}.*.packed")))


def remove_packed() -> None:
    """A process that has one of the files mapped goes on with it, except on Windows."""
    for path in [*_packed_files(), *packed_folder().glob("*.source")]:
        path.unlink(missing_ok=True)
    for partial in packed_folder().glob("*.partial"):
        remove_abandoned(partial)


def load_packed(source: Path, executor: CpuExecutor, load: Loader[T]) -> T:
    """Return load(executor, tensors), which takes the tensors that it finds and adds any others."""
    state = _state(source)
    if not _is_wanted(state):
        return load(executor, {})
    digest = _known_digest(source, state)
    tensors = _read(digest, executor.name) if digest else None
    if tensors is None and _can_write():
        with _locked(source):
            tensors = _read_or_write(source, state, executor, load)
        gc.collect()  # frees the weights that were written, before the mapped ones are read
    loaded = load(executor, tensors or {})
    return loaded if _state(source) == state else load(executor, {})  # it was replaced meanwhile


def _is_wanted(state: list[int]) -> bool:
    return bool(state) and state[0] >= MIN_BYTES and os.environ.get("STAPES_KEEP_PACKED") != "0"


def _read_or_write(
    source: Path, state: list[int], executor: CpuExecutor, load: Loader[object]
) -> dict[str, Tensor] | None:
    isa = executor.name
    digest = _remembered_digest(source, state) or _compute_digest(source, state)
    if not digest:
        return None
    if (tensors := _read(digest, isa)) is not None:
        return tensors  # another process has made it, or the model is a copy of another
    tensors = {}
    load(CpuExecutor(executor.threads, isa), tensors)  # whose memory goes when it does
    about = {"build": build_id(), "source": str(source.absolute()), "state": state[:2]}
    with suppress(OSError):
        _remove_orphans()
        has_room = shutil.disk_usage(packed_folder()).free > state[0] + SPARE_BYTES
        if has_room and _state(source) == state:
            write_packed(_packed_path(digest, isa), tensors, about)
    return _read(digest, isa) or tensors


def _read(digest: str, isa: str) -> dict[str, Tensor] | None:
    with suppress(*_UNUSABLE):
        file = PackedFile(_packed_path(digest, isa))
        if file.about["build"] == build_id():
            return file.tensors()
    return None


def _packed_path(digest: str, isa: str) -> Path:
    return packed_folder() / f"{digest[:32]}.{isa}.packed"


def _packed_files() -> list[Path]:
    return list(packed_folder().glob("*.packed"))


@cache
def build_id() -> int:
    """Stands for all that decides the bytes: the kernels, and the code that gives them weights."""
    package = Path(__file__).parents[1]
    code = [*sorted(package.glob("models/**/*.py")), *sorted(package.glob("engine/*.py"))]
    crc = native.library_crc()
    for path in code:
        crc = zlib.crc32(path.read_bytes(), crc)
    return crc


def _state(path: Path) -> list[int]:
    """What changes whenever a file does, size and time first. It is empty if the file is gone."""
    try:
        status = path.stat()
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def _known_digest(source: Path, state: list[int]) -> str | None:
    """In a read-only copy of the cache, as in an image, a model's own record has to do."""
    if digest := _remembered_digest(source, state):
        return digest
    is_ours = source.parent == cache_folder() and not os.access(source.parent, os.W_OK)
    record = integrity.read_record(source) if is_ours and integrity.is_as_recorded(source) else None
    return record.sha256 if record else None


def _note_path(source: Path) -> Path:
    return packed_folder() / f"{zlib.crc32(os.fsencode(source.absolute())):08x}.source"


def _remembered_digest(source: Path, state: list[int]) -> str | None:
    with suppress(*_UNUSABLE):
        digest, *noted = _note_path(source).read_text("ascii").split()
        if list(map(int, noted)) == state and digest.isalnum():
            return digest
    return None


def _compute_digest(source: Path, state: list[int]) -> str | None:
    """A file that has just changed is not noted: it could change again within the same tick."""
    times = state[1:3]
    tick = _CLOCK_TICK_NS if any(changed % 10**9 for changed in times) else _COARSE_TICK_NS
    is_settled = all(abs(time.time_ns() - changed) > tick for changed in times)
    try:
        digest = integrity.checksum(source)
    except OSError:
        return None
    if is_settled and _state(source) == state:
        with suppress(OSError), replacing(_note_path(source)) as partial:
            partial.write_text(" ".join(map(str, [digest, *state])), "ascii")
    return digest


def _remove_orphans() -> None:
    """Remove the files of models that have since been deleted or changed."""
    for path in _packed_files():
        with suppress(*_UNUSABLE):
            about = PackedFile(path).about
            if _state(Path(about["source"]))[:2] != about["state"]:
                path.unlink()


def _can_write() -> bool:
    with suppress(OSError):
        packed_folder().mkdir(parents=True, exist_ok=True)
    return os.access(packed_folder(), os.W_OK)


@contextmanager
def _locked(source: Path) -> Iterator[None]:
    """Workers that start together pack once. Without the lock, each would only do it for itself."""
    from filelock import FileLock

    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):
            lock = FileLock(_note_path(source).with_suffix(".lock"), timeout=_MAX_WAIT_SECONDS)
            held.enter_context(lock)
        yield
