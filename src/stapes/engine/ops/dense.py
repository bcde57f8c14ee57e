"""Ops that make each row of their result from the same row of their input."""

from __future__ import annotations

from dataclasses import dataclass, replace

from stapes.engine.ops.recorder import ACTIVATIONS, Activation, Recorder
from stapes.engine.program import Instruction, Matrix, Tensor
from stapes.engine.storage import DType
from stapes.errors import EngineError


@dataclass(frozen=True)
class Linear:
    weight: Matrix  # [outputs, inputs]
    bias: Tensor | None = None  # [1, outputs]


@dataclass(frozen=True)
class Norm:
    gain: Tensor  # [1, width]
    bias: Tensor  # [1, width]
    epsilon: float = 1e-5


class DenseOps(Recorder):
    def linear(
        self,
        x: Tensor,
        layer: Linear,
        *,
        activation: Activation = "identity",
        scale: float = 1.0,
        residual: Tensor | None = None,
        parts: int = 1,
    ) -> Tensor:
        """residual + scale * activation(x @ weight.T + bias), for each of a row's `parts`."""
        out = Tensor(x.rows, parts * layer.weight.count({}))
        self._expect(x, x.rows, parts * layer.weight.width)
        self._expect(layer.bias, 1, layer.weight.count({}))
        self._expect(residual, out.rows, out.width)
        operands = (x, layer.weight, layer.bias, residual)
        return self._record("linear", out, operands, (ACTIVATIONS.index(activation), 0), scale)

    def gate(self, values: Tensor, x: Tensor, layer: Linear) -> Tensor:
        """values * sigmoid(x @ weight.T + bias)."""
        out = self.linear(x, layer, activation="sigmoid", residual=values)
        added = self._instructions.pop()
        self._instructions.append(replace(added, ints=(added.ints[0], 1)))
        return out

    def lookup(
        self, table: Matrix, ids: Tensor, *, residual: Tensor | None = None, optional: bool = False
    ) -> Tensor:
        """residual + table[ids], with a row's entries side by side. If `optional`, -1 is zeros."""
        out = Tensor(ids.rows, ids.width * table.width)
        self._expect(ids, ids.rows, ids.width, DType.I32)
        self._expect(residual, ids.rows, out.width)
        return self._record("lookup", out, (table, ids, residual), (optional,))

    def norm(self, x: Tensor, layer: Norm, *, activation: Activation = "identity") -> Tensor:
        """Layer normalisation of each row."""
        self._expect(x, x.rows, x.width)
        self._expect(layer.gain, 1, x.width)
        self._expect(layer.bias, 1, x.width)
        out, ints = Tensor(x.rows, x.width), (ACTIVATIONS.index(activation),)
        return self._record("layer_norm", out, (x, layer.gain, layer.bias), ints, layer.epsilon)

    def rms_norm(
        self,
        x: Tensor,
        gain: Tensor,
        *,
        activation: Activation = "identity",
        residual: Tensor | None = None,
    ) -> Tensor:
        """residual + activation(gain * unit(x)), for each part of a row as wide as `gain`."""
        self._expect(x, x.rows, self._split(x.width, gain.width) * gain.width)
        self._expect(gain, 1, gain.width)
        self._expect(residual, x.rows, x.width)
        operands, ints = (x, gain, residual, None), (ACTIVATIONS.index(activation),)
        return self._record("rms_norm", Tensor(x.rows, x.width), operands, ints)

    def rotary_norm(self, x: Tensor, gain: Tensor, turns: Tensor) -> Tensor:
        """`rms_norm` of each head, then RoPE on its two halves. `turns` is [cosines, sines]."""
        self._expect(turns, x.rows, 2 * self._split(gain.width, 2))
        out = self.rms_norm(x, gain)
        self._instructions.append(
            replace(self._instructions.pop(), operands=(x, gain, None, turns))
        )
        return out

    def add(self, x: Tensor, y: Tensor, *, activation: Activation = "identity") -> Tensor:
        """activation(x + y). A y of one row is added to every row."""
        self._expect(x, x.rows, x.width)
        self._expect(y, 1 if y.rows == 1 else x.rows, x.width)
        out = Tensor(x.rows, x.width)
        return self._record("add", out, (x, y), (ACTIVATIONS.index(activation),))

    def add_matching(self, x: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """x + sigmoid(unit(x) . unit(key) / sqrt(width)) * value."""
        for operand in (x, key, value):
            self._expect(operand, x.rows, x.width)
        return self._record("add_matching", Tensor(x.rows, x.width), (x, key, value))

    def glu(self, x: Tensor) -> Tensor:
        """The first half of each row, times the sigmoid of the second."""
        self._expect(x, x.rows, x.width)
        return self._record("glu", Tensor(x.rows, self._split(x.width, 2)), (x,))

    def lstm(self, gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """The next (hidden, cell), from the gates in PyTorch's order: input, forget, cell, out."""
        self._expect(cell, cell.rows, cell.width)
        self._expect(gates, cell.rows, 4 * cell.width)
        results = Tensor(cell.rows, cell.width), Tensor(cell.rows, cell.width)
        self._instructions.append(Instruction("lstm", results, (gates, cell)))
        return results

    def lstm_rows(self, gates: Tensor, recurrent: Matrix, state: Tensor) -> Tensor:
        """An LSTM's output for row after row. `state` is [hidden; cell], updated in place."""
        self._expect(state, 2, recurrent.width)
        self._expect(gates, gates.rows, 4 * state.width)
        if (recurrent.rows, recurrent.dtype) != (gates.width, DType.F16):
            raise EngineError(f"{self._name}: an LSTM cannot have the weights {recurrent}.")
        return self._record("lstm_rows", Tensor(gates.rows, state.width), (gates, recurrent, state))

    def transpose(self, x: Tensor, columns: int) -> Tensor:
        """Transpose each row, seen as a matrix of `columns` columns."""
        self._expect(x, x.rows, self._split(x.width, columns) * columns)
        return self._record("transpose", Tensor(x.rows, x.width), (x,), (columns,))
