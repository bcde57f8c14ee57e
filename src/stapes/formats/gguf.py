"""Reads GGUF files, checking every count, size and offset against the file's length.

The `gguf` package takes seconds to read a vocabulary, which is too long for start-up.
"""

from __future__ import annotations

import mmap
import os
import struct
from math import prod

import numpy as np

from stapes.engine.storage import DType, Stored
from stapes.errors import ModelError
from stapes.formats.checkpoint import MAX_SIZE, OpenFile, TensorInfo

MAX_ENTRIES = 1 << 16  # settings, and tensors

_STRING, _ARRAY = 8, 9
_NUMBERS = dict(enumerate(["u1", "i1", "<u2", "<i2", "<u4", "<i4", "<f4", "?"])) | {
    10: "<u8",
    11: "<i8",
    12: "<f8",
}
_WEIGHT_TYPES = [DType.F32, DType.F16, DType.Q8_0, DType.Q4_K, DType.Q5_K, DType.Q6_K]


class _Damage(Exception):
    """The header cannot be right. The argument says why."""


class _Cursor:
    def __init__(self, data: mmap.mmap, position: int) -> None:
        self._data = data
        self.position = position

    def take(self, size: int) -> bytes:
        if size > len(self._data) - self.position:
            raise _Damage("it ends inside its header")
        self.position += size
        return self._data[self.position - size : self.position]

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def count(self, most: int) -> int:
        if (count := self.integer(8)) > most:
            raise _Damage(f"its header counts {count} of something, and the limit is {most}")
        return count

    def strings(self, count: int) -> list[str]:
        """Vocabularies make this the hot loop of loading, so it checks its bounds just once."""
        data, length_at, end, strings = (
            self._data,
            struct.Struct("<Q").unpack_from,
            self.position,
            [],
        )
        try:
            for _ in range(count):
                start = end + 8
                end = start + length_at(data, end)[0]
                strings.append(data[start:end].decode())
        except (struct.error, OverflowError):
            end = len(data) + 1
        except UnicodeDecodeError:
            if end <= len(data):
                raise _Damage("its header holds text that is not UTF-8") from None
        if end > len(data):
            raise _Damage("it ends inside its header")
        self.position = end
        return strings

    def value(self) -> object:
        """A string, a list of strings, a NumPy scalar or a NumPy vector."""
        kind = self.integer(4)
        if is_array := kind == _ARRAY:
            kind = self.integer(4)
        count = self.count(MAX_SIZE) if is_array else 1
        if kind == _STRING:
            strings = self.strings(count)
            return strings if is_array else strings[0]
        if kind not in _NUMBERS:
            raise _Damage(f"its header holds a value of the unknown type {kind}")
        dtype = np.dtype(_NUMBERS[kind])
        numbers = np.frombuffer(self.take(count * dtype.itemsize), dtype)
        return numbers if is_array else numbers[0]


class GgufFile(OpenFile):
    def _read_header(self) -> None:
        if (signature := self._file.read(4)) == b"\x89sta":
            raise ModelError(
                f"{self.path} is an export, which is for the C library. "
                "Give the model that it was made from."
            )
        if signature != b"GGUF":
            raise ModelError(
                f"{self.path} is not a GGUF file. Give a .gguf, .cact or .nemo file, "
                "a Whisper folder with safetensors, or a name from `stapes models`."
            )
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                self._parse(_Cursor(data, 4))
            except _Damage as damage:
                raise self.damaged(str(damage)) from None

    def _parse(self, cursor: _Cursor) -> None:
        if (version := cursor.integer(4)) not in (2, 3):
            raise ModelError(
                f"{self.path} is GGUF version {version}, and stapes reads 2 and 3. "
                "Upgrade stapes or convert the model again."
            )
        tensor_count, setting_count = cursor.count(MAX_ENTRIES), cursor.count(MAX_ENTRIES)
        self.settings = {cursor.strings(1)[0]: cursor.value() for _ in range(setting_count)}
        entries = [self._entry(cursor) for _ in range(tensor_count)]
        self.tensors = {name: info for name, info, _ in entries}
        if len(self.tensors) < len(entries):
            raise _Damage("two tensors have the same name")

        alignment = self.setting("general.alignment", int, 32)
        if alignment < 1:
            raise _Damage(f"its alignment is {alignment}")
        start = -(-cursor.position // alignment) * alignment
        self._offsets = {name: start + offset for name, _, offset in entries}
        end = start
        for name, info, offset in sorted(entries, key=lambda entry: entry[2]):
            if start + offset < end:  # else a small file could ask for any amount of memory
                raise _Damage(f"the tensor {name!r} overlaps another")
            end = start + offset + info.dtype.nbytes(prod(info.shape))
        if entries and end > (size := os.fstat(self._file.fileno()).st_size):
            raise _Damage(f"it is cut short, at {size:,} of {end:,} bytes")

    def _entry(self, cursor: _Cursor) -> tuple[str, TensorInfo, int]:
        (name,), rank = cursor.strings(1), cursor.integer(4)
        if not 1 <= rank <= 4:
            raise _Damage(f"the tensor {name!r} has {rank} dimensions")
        shape = tuple(reversed([cursor.count(MAX_SIZE) for _ in range(rank)]))
        kind, offset = cursor.integer(4), cursor.integer(8)
        if kind not in _WEIGHT_TYPES:
            raise ModelError(
                f"{self.path} stores {name!r} as GGUF type {kind}, which stapes does not run. "
                "Use an F32, F16, Q8_0, Q6_K, Q5_K_M or Q4_K_M file."
            )
        if 0 in shape or shape[-1] % DType(kind).block_size:
            raise _Damage(f"the tensor {name!r} cannot have the shape {shape}")
        return name, TensorInfo(DType(kind), shape), offset

    def read(self, name: str) -> Stored:
        info = self.tensors[name]
        data = self._read_bytes(self._offsets[name], info.dtype.nbytes(prod(info.shape)))
        return Stored(info.dtype, info.shape, data)
