"""The ctypes binding of native/runtime/stapes_engine.h."""

import ctypes
import os
import sys
import weakref
import zlib
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int32, c_size_t, c_void_p
from functools import cache
from importlib.resources import files
from itertools import count, takewhile
from pathlib import Path

import numpy as np

from stapes.engine.program import Heads
from stapes.engine.storage import Array, DType
from stapes.errors import EngineError, OptionError, first_line

BUFFER = np.dtype(
    [("data", np.uintp), ("rows", np.int32), ("width", np.int32), ("type", np.int32)], align=True
)
_BUFFERS, _INTS = 10, 6
INSTRUCTION = np.dtype(
    [("op", "i4"), ("buffers", "i4", _BUFFERS), ("ints", "i4", _INTS), ("real", "f4")], align=True
)

_SIGNATURES: dict[str, tuple[type | None, list[type]]] = {
    "stapes_isa_name": (c_char_p, [c_int32]),
    "stapes_usable_cpus": (c_int32, []),
    "stapes_engine_new": (c_void_p, [c_char_p, c_int32]),
    "stapes_engine_free": (None, [c_void_p]),
    "stapes_op_code": (c_int32, [c_void_p, c_char_p]),
    "stapes_packed_size": (c_size_t, [c_void_p, c_int32, c_int32, c_int32]),
    "stapes_kv_size": (c_size_t, [c_void_p, c_int32, c_int32, c_int32, c_int32]),
    "stapes_run": (c_int32, [c_void_p, c_void_p, c_int32, c_void_p, POINTER(c_int32), c_void_p]),
}

_FAILURES = {
    1: "The engine ran out of memory. Close other programs or use a smaller model.",
    2: "The engine was given an index outside its table.",
}


def _library_path() -> Path:
    suffix = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")
    return Path(str(files("stapes") / "engine" / f"libstapes_engine{suffix}"))


@cache
def library_crc() -> int:
    """Tell this build of the library, and so its layout of weights, from others."""
    return zlib.crc32(_library_path().read_bytes())


@cache
def library() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(str(_library_path()))
        library_crc()  # now, since an upgrade may replace the file while this process runs
    except OSError as error:
        raise EngineError(
            f"The native library did not load ({first_line(error)}). Reinstall stapes with pip."
        ) from error
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


def supported_isas() -> list[str]:
    """List the instruction sets that this CPU can run, fastest first."""
    return [name.decode() for name in takewhile(bool, map(library().stapes_isa_name, count()))]


def usable_cpus() -> int:
    return int(library().stapes_usable_cpus())


class Engine:
    """A handle on the native engine: the kernels for one instruction set, and a thread pool."""

    def __init__(self, isa: str, threads: int) -> None:
        if isa not in supported_isas():
            raise OptionError(
                f"This CPU cannot run the instruction set {isa!r}. "
                f"Set STAPES_ISA to one of {', '.join(supported_isas())}, or unset it."
            )
        self._isa, self._threads = isa, threads
        self._start()

    def _start(self) -> None:
        self._handle = library().stapes_engine_new(self._isa.encode(), self._threads)
        if not self._handle:
            raise EngineError(f"Could not start {self._threads} threads. Ask for fewer.")
        self._process = os.getpid()
        # Not at exit, when a daemon thread may still be inside a run.
        weakref.finalize(self, _free, self._handle, self._process).atexit = False

    def instruction(
        self, op: str, buffers: Sequence[int], ints: Sequence[int] = (), real: float = 0.0
    ) -> tuple[object, ...]:
        """Encode one op as a record of an INSTRUCTION array."""
        code = library().stapes_op_code(self._handle, op.encode())
        if code < 0:
            raise EngineError(f"The native library has no op {op!r}. Reinstall stapes with pip.")
        absent, unused = [-1] * (_BUFFERS - len(buffers)), [0] * (_INTS - len(ints))
        return code, [*buffers, *absent], [*ints, *unused], real

    def packed_size(self, dtype: DType, rows: int, width: int) -> int:
        return int(library().stapes_packed_size(self._handle, dtype, rows, width))

    def kv_size(self, dtype: DType, rows: int, heads: Heads) -> int:
        sizes = heads.key_size, heads.value_size
        return heads.count * int(library().stapes_kv_size(self._handle, dtype, rows, *sizes))

    def run(self, instructions: Array, buffers: Array, seconds: Array | None = None) -> None:
        """Replay INSTRUCTION records on BUFFER records. Signals are handled between calls."""
        if self._process != os.getpid():
            self._start()  # threads and locks do not survive a fork
        position = c_int32(0)
        program = instructions.ctypes.data, len(instructions), buffers.ctypes.data
        times = None if seconds is None else seconds.ctypes.data
        while position.value < len(instructions):
            if status := library().stapes_run(self._handle, *program, position, times):
                raise EngineError(_FAILURES[status])


def _free(handle: int, process: int) -> None:
    if process == os.getpid():
        library().stapes_engine_free(handle)
