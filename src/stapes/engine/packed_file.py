"""A file of weights that the CPU's kernels have packed, which is mapped and used in place.

It holds the tensors in the order of their use, each on a cache line, then an index in JSON, then
the index's length and its CRC. A file that was cut short therefore has no index.
"""

import json
import mmap
import os
import struct
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from time import time
from typing import Any, BinaryIO

import numpy as np

from stapes.engine.program import Matrix, Tensor
from stapes.engine.storage import NUMPY_TYPES, DType
from stapes.files import replacing

_TRAILER = struct.Struct("<II")
_ALIGNMENT = 64
_WRITE_BYTES = 8 << 20  # whole huge pages at a time, which lets the page cache use such pages


def write_packed(path: Path, tensors: Mapping[str, Tensor], about: Mapping[str, object]) -> None:
    entries, size, crc = {}, 0, 0
    modified = int(time()) // 2 * 2 - 2  # which every file system can store, and no write can give
    with replacing(path) as partial:
        with partial.open("wb", buffering=0) as file:
            pending = bytearray()
            for name, x in tensors.items():
                data = np.asarray(x.data).reshape(-1).view(np.uint8)
                entries[name] = [isinstance(x, Matrix), x.rows, x.width, x.dtype, size, len(data)]
                padding = bytes(-len(data) % _ALIGNMENT)
                crc = zlib.crc32(padding, zlib.crc32(data.data, crc))
                size += len(data) + len(padding)
                pending += data.data
                pending += padding
                _drain(file, pending, len(pending) // _WRITE_BYTES * _WRITE_BYTES)
            fields = {"about": about, "tensors": entries, "size": size, "crc": crc}
            index = json.dumps(fields | {"modified": modified}).encode()
            pending += index + _TRAILER.pack(len(index), zlib.crc32(index))
            _drain(file, pending, len(pending))
        os.utime(partial, (modified, modified))


def _drain(file: BinaryIO, pending: bytearray, count: int) -> None:
    while count:
        with memoryview(pending) as view, view[:count] as part:
            written = file.write(part)
        del pending[:written]
        count -= written


class PackedFile:
    """Raises ValueError if the file is not whole, and OSError if it cannot be read."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._path, self._modified = path, os.fstat(file.fileno()).st_mtime
        end = len(self._map) - _TRAILER.size
        if end < 0:
            raise ValueError("it has no index")
        length, crc = _TRAILER.unpack_from(self._map, end)
        index = self._map[max(end - length, 0) : end] if length < 1 << 24 else b""
        if zlib.crc32(index) != crc:
            raise ValueError("it has no index")
        self._index: dict[str, Any] = json.loads(index)
        self.about: dict[str, Any] = self._index["about"]
        if self._index["size"] != end - length:
            raise ValueError("its size has changed")

    def tensors(self) -> dict[str, Tensor]:
        """All of the file is read, to check it, only if its time shows that it has been touched."""
        everything = np.frombuffer(self._map, np.uint8, self._index["size"])
        if self._modified != (written := self._index["modified"]):
            if zlib.crc32(everything.data) != self._index["crc"]:
                raise ValueError("its contents have changed")
            with suppress(OSError):
                os.utime(self._path, (written, written))
        if hasattr(mmap, "MADV_HUGEPAGE"):
            with suppress(OSError):  # a kernel may have been built without them
                self._map.madvise(mmap.MADV_HUGEPAGE)
        tensors: dict[str, Tensor] = {}
        for name, (is_matrix, rows, width, code, offset, size) in self._index["tensors"].items():
            data, dtype = everything[offset : offset + size], DType(code)
            if is_matrix:
                tensors[name] = Matrix(rows, width, dtype, data)
            else:
                values = data.view(NUMPY_TYPES[dtype]).reshape(rows, width)
                tensors[name] = Tensor(rows, width, dtype, values)
        return tensors
