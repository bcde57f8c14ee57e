"""The ops that models are written in. Calling one checks its shapes and records it.

reference.py says exactly what each op computes. The checks here are what lets the native kernels
trust their buffers.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, get_args

from stapes.engine.program import Heads, Instruction, Matrix, Program, Rows, Tensor
from stapes.engine.storage import DType
from stapes.errors import EngineError

Activation = Literal["identity", "gelu", "square"]
ACTIVATIONS: tuple[Activation, ...] = get_args(Activation)


@dataclass(frozen=True)
class Linear:
    weight: Matrix  # [outputs, inputs]
    bias: Tensor | None = None  # [1, outputs]


@dataclass(frozen=True)
class Norm:
    gain: Tensor  # [1, width]
    bias: Tensor  # [1, width]
    epsilon: float = 1e-5


@dataclass(frozen=True)
class History:
    """One layer's keys and values of earlier tokens, in cells that the caller hands out."""

    keys: Tensor  # [cells, width], updated in place
    values: Tensor  # [cells, width], updated in place
    paths: Tensor  # [rows, longest sequence]: the cell of each position of a row's sequence
    positions: Tensor  # [rows, 1]


class Ops:
    """Records one stage."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._inputs: list[Tensor] = []
        self._instructions: list[Instruction] = []

    def input(self, rows: int | str, width: int, dtype: DType = DType.F32) -> Tensor:
        """Declare the next argument. Inputs whose rows have the same name must be equally long."""
        self._inputs.append(Tensor(Rows(rows) if isinstance(rows, str) else rows, width, dtype))
        return self._inputs[-1]

    def input_like(self, other: Tensor) -> Tensor:
        """Declare the next argument to be an output of another stage."""
        self._inputs.append(replace(other))
        return self._inputs[-1]

    def finish(self, *outputs: Tensor) -> Program:
        return Program(self._name, tuple(self._inputs), tuple(self._instructions), outputs)

    def linear(
        self,
        x: Tensor,
        layer: Linear,
        *,
        activation: Activation = "identity",
        scale: float = 1.0,
        residual: Tensor | None = None,
    ) -> Tensor:
        """residual + scale * activation(x @ weight.T + bias)."""
        out = Tensor(x.rows, layer.weight.count({}))
        self._expect(x, x.rows, layer.weight.width)
        self._expect(layer.bias, 1, out.width)
        self._expect(residual, out.rows, out.width)
        operands = (x, layer.weight, layer.bias, residual)
        return self._record("linear", out, operands, (ACTIVATIONS.index(activation),), scale)

    def lookup(self, table: Matrix, ids: Tensor, *, residual: Tensor | None = None) -> Tensor:
        """residual + table[ids]."""
        self._expect(ids, ids.rows, 1, DType.I32)
        self._expect(residual, ids.rows, table.width)
        return self._record("lookup", Tensor(ids.rows, table.width), (table, ids, residual))

    def norm(self, x: Tensor, layer: Norm) -> Tensor:
        """Layer normalisation of each row."""
        self._expect(x, x.rows, x.width)
        self._expect(layer.gain, 1, x.width)
        self._expect(layer.bias, 1, x.width)
        out = Tensor(x.rows, x.width)
        return self._record("layer_norm", out, (x, layer.gain, layer.bias), real=layer.epsilon)

    def unfold(self, x: Tensor, taps: int, *, stride: int = 1, padding: int = 0) -> Tensor:
        """Lay each run of `taps` rows side by side, which turns a convolution into `linear`."""
        self._expect(x, x.rows, x.width)
        extra = 2 * padding - taps + stride
        rows: int | Rows
        if isinstance(x.rows, int):
            rows = (x.rows + extra) // stride
        else:
            name, offset, divisor = x.rows.name, x.rows.offset, x.rows.divisor
            rows = Rows(name, offset + extra * divisor, divisor * stride)
        return self._record("unfold", Tensor(rows, taps * x.width), (x,), (stride, padding))

    def memorize(self, k: Tensor, v: Tensor, heads: int, precision: DType) -> Tensor:
        """Prepare keys and values for `attend`, no more finely than weights of type `precision`."""
        self._expect(k, k.rows, k.width)
        self._expect(v, k.rows, v.width)
        shape = Heads(heads, self._split(k.width, heads), self._split(v.width, heads))
        dtype = precision if precision in (DType.F32, DType.F16) else DType.Q8_0
        memory = Tensor(k.rows, k.width + v.width, dtype, heads=shape)
        return self._record("memorize", memory, (k, v), (heads,))

    def attend(self, q: Tensor, memory: Tensor) -> Tensor:
        """Attention of each row over the whole memory. Adjacent query heads may share a head."""
        if memory.heads is None:
            raise EngineError(f"{self._name}: `attend` needs the result of `memorize`.")
        return self._attention("attend", q, memory.heads, (memory,))

    def attend_history(
        self, q: Tensor, k: Tensor, v: Tensor, history: History, heads: int
    ) -> Tensor:
        """Add each row's k and v to the history, then attend to its own sequence so far."""
        self._expect(k, q.rows, k.width)
        self._expect(v, q.rows, v.width)
        self._expect(history.keys, history.keys.rows, k.width)
        self._expect(history.values, history.keys.rows, v.width)
        self._expect(history.paths, q.rows, history.paths.width, DType.I32)
        self._expect(history.positions, q.rows, 1, DType.I32)
        shape = Heads(heads, self._split(k.width, heads), self._split(v.width, heads))
        operands = (k, v, history.keys, history.values, history.paths, history.positions)
        return self._attention("attend_history", q, shape, operands)

    def rank(self, logits: Tensor, bias: Tensor, spans: Tensor, count: int) -> tuple[Tensor, ...]:
        """For each span (row, first, end) of logits + bias: its best ids, their scores, its total.

        The total is the log of the sum of exponentials. Missing ids are -1, with a score of -inf.
        """
        self._expect(logits, logits.rows, logits.width)
        self._expect(bias, 1, logits.width)
        self._expect(spans, spans.rows, 3, DType.I32)
        rows = spans.rows
        results = (Tensor(rows, count, DType.I32), Tensor(rows, count), Tensor(rows, 1))
        self._instructions.append(Instruction("rank", results, (logits, bias, spans)))
        return results

    def _attention(self, op: str, q: Tensor, keys: Heads, operands: tuple[Tensor, ...]) -> Tensor:
        self._expect(q, q.rows, q.width)
        heads = self._split(q.width, keys.key_size)
        self._split(heads, keys.count)
        out = Tensor(q.rows, heads * keys.value_size)
        return self._record(op, out, (q, *operands), (heads, keys.count), keys.key_size**-0.5)

    def _record(
        self,
        op: str,
        out: Tensor,
        operands: tuple[Tensor | None, ...],
        ints: tuple[int, ...] = (),
        real: float = 0.0,
    ) -> Tensor:
        self._instructions.append(Instruction(op, (out,), operands, ints, real))
        return out

    def _expect(
        self, x: Tensor | None, rows: int | Rows, width: int, dtype: DType = DType.F32
    ) -> None:
        if x is None:
            return
        if (x.rows, x.width, x.dtype) != (rows, width, dtype) or x.heads or isinstance(x, Matrix):
            raise EngineError(f"{self._name}: expected [{rows}, {width}] {dtype.name}, got {x}.")

    def _split(self, whole: int, parts: int) -> int:
        if parts < 1 or whole % parts:
            raise EngineError(f"{self._name}: {whole} does not split into {parts} equal parts.")
        return whole // parts
