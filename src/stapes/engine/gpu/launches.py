"""One dispatch of a kernel, and the WGSL that declares its arguments.

wgpu guards every loop against running for ever, and drivers do not unroll a guarded loop. So a
shader asks for that itself: `@each(i, N) statements` repeats the rest of its line for each i < N.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from stapes.engine.program import Counts, Tensor
from stapes.engine.storage import DType

_EACH = re.compile(r"@each\((\w+), (\w+)\) (.*)")


class Count(NamedTuple):
    """A number known at run time: `times` a tensor's rows, in whole shares of `per`."""

    rows_of: Tensor
    times: int = 1
    per: int = 1

    def value(self, counts: Counts) -> int:
        return -(-self.rows_of.count(counts) * self.times // self.per)


@dataclass(frozen=True)
class Launch:
    """Buffers and parameters reach the shader by name. `p.has_NAME` says if a buffer is there."""

    shaders: tuple[str, ...]
    reads: Mapping[str, Tensor | None]
    writes: Mapping[str, Tensor]
    parameters: Mapping[str, int | float | Count]
    groups: tuple[int, Count]
    threads: int = 128
    constants: Mapping[str, int] = field(default_factory=dict)
    types: Mapping[str, str] = field(default_factory=dict)  # of elements, where not the tensor's

    @property
    def buffers(self) -> dict[str, Tensor | None]:
        return {**self.reads, **self.writes}

    @property
    def values(self) -> dict[str, int | float | Count]:
        return {**self.parameters, **{f"has_{k}": int(bool(x)) for k, x in self.reads.items()}}

    def source(self, subgroups: bool) -> str:
        entry = "with_subgroups" if subgroups else "without_subgroups"
        constants = tuple({"THREADS": self.threads, **self.constants}.items())
        return "\n".join(
            [*self._declarations(), _code(("common", entry, *self.shaders), constants)]
        )

    def _declarations(self) -> Iterator[str]:
        fields = (
            f"{k}: {'f32' if isinstance(x, float) else 'u32'}" for k, x in self.values.items()
        )
        yield f"struct Parameters {{ {', '.join(fields)} }}"
        yield "@group(0) @binding(0) var<uniform> p: Parameters;"
        for binding, (name, x) in enumerate(self.buffers.items(), 1):
            element = self.types.get(name, "i32" if x and x.dtype == DType.I32 else "f32")
            access = "read_write" if name in self.writes else "read"
            yield f"@group(0) @binding({binding}) var<storage, {access}> {name}: array<{element}>;"


@cache
def _code(shaders: tuple[str, ...], constants: tuple[tuple[str, int], ...]) -> str:
    def unrolled(found: re.Match[str]) -> str:
        index, count, body = found[1], dict(constants).get(found[2]) or int(found[2]), found[3]
        return " ".join(
            f"{{ let {index} = {i}u; {_EACH.sub(unrolled, body)} }}" for i in range(count)
        )

    literals = (
        f"const {k} = {str(x).lower() if isinstance(x, bool) else f'{x}u'};" for k, x in constants
    )
    texts = ((files(__package__) / "shaders" / f"{x}.wgsl").read_text("utf-8") for x in shaders)
    return "\n".join([*literals, *(_EACH.sub(unrolled, text) for text in texts)])
