"""How the elements of a tensor are stored."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float32]
Ints = NDArray[np.int32]


class DType(IntEnum):
    """Element types, numbered as in GGUF. Quantised types come in blocks along the last axis."""

    F32 = 0
    F16 = 1
    Q8_0 = 8
    Q4_K = 12
    Q5_K = 13
    Q6_K = 14
    I32 = 26

    @property
    def block_size(self) -> int:
        """Elements in a block."""
        return _BLOCKS[self][0]

    def nbytes(self, elements: int) -> int:
        size, block_bytes = _BLOCKS[self]
        return elements // size * block_bytes


_BLOCKS = {
    DType.F32: (1, 4),
    DType.F16: (1, 2),
    DType.Q8_0: (32, 34),
    DType.Q4_K: (256, 144),
    DType.Q5_K: (256, 176),
    DType.Q6_K: (256, 210),
    DType.I32: (1, 4),
}

NUMPY_TYPES: dict[DType, type[np.generic]] = {
    DType.F32: np.float32,
    DType.F16: np.float16,
    DType.I32: np.int32,
}


@dataclass(frozen=True)
class Stored:
    """A tensor as model files keep it: row-major, and possibly quantised."""

    dtype: DType
    shape: tuple[int, ...]
    data: NDArray[np.uint8]  # flat

    def __post_init__(self) -> None:
        if self.shape[-1] % self.dtype.block_size:
            raise ValueError(f"{self.shape} is not made of whole {self.dtype.name} blocks")
        if self.data.shape != (self.dtype.nbytes(prod(self.shape)),):
            raise ValueError(f"{self.data.nbytes} bytes are not {self.shape} {self.dtype.name}")

    @classmethod
    def of(cls, values: Array, dtype: DType = DType.F32) -> Stored:
        """Store an array as float32 or float16."""
        flat = np.ascontiguousarray(values, NUMPY_TYPES[dtype]).reshape(-1)
        return cls(dtype, values.shape, flat.view(np.uint8))

    def floats(self) -> Floats:
        if self.dtype in NUMPY_TYPES:
            values = self.data.view(NUMPY_TYPES[self.dtype])
        else:
            import gguf

            rows = self.data.reshape(prod(self.shape[:-1]), -1)
            values = gguf.dequantize(rows, gguf.GGMLQuantizationType(self.dtype))
        return values.astype(np.float32, copy=False).reshape(self.shape)
