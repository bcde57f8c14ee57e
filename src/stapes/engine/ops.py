"""The ops that models are written in. Calling one checks its shapes and records it.

specification.py says exactly what each op computes. The checks here are what lets the native
kernels trust their buffers.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, get_args

from stapes.engine.program import Heads, Instruction, Matrix, Program, Rows, Tensor, strided
from stapes.engine.storage import DType
from stapes.errors import EngineError

Activation = Literal["identity", "gelu", "square", "relu", "silu"]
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


@dataclass(frozen=True)
class Filters:
    """A convolution that treats each channel alone."""

    taps: Tensor  # [taps, channels], the earliest first
    bias: Tensor | None = None  # [1, channels]


@dataclass(frozen=True)
class Ring:
    """Each stream's latest frames: frame t is row slot * length + t % length.

    A run (slot, position, rows, chunk) says that the op's next `rows` rows are the frames, from
    `position` on, of the stream that owns `slot`. A slot needs no clearing.
    """

    frames: Tensor  # [slots * length, width], updated in place
    runs: Tensor  # [runs, 4], at most one for each slot


@dataclass(frozen=True)
class Distances:
    """Attention's relative positions, as in Transformer-XL, for a window of chunks."""

    table: Tensor  # a row for each query frame minus key frame, from 1 - widest_chunk up
    biases: Tensor  # [2, width], added to the query: for the keys, and for the table
    past: int  # frames before its own chunk that a query may see
    widest_chunk: int


class Ops:
    """Records one stage."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._inputs: list[Tensor] = []
        self._instructions: list[Instruction] = []
        self._labels: dict[str, Tensor] = {}

    def input(self, rows: int | str, width: int, dtype: DType = DType.F32) -> Tensor:
        """Declare the next argument. Inputs whose rows have the same name must be equally long."""
        self._inputs.append(Tensor(Rows(rows) if isinstance(rows, str) else rows, width, dtype))
        return self._inputs[-1]

    def input_like(self, other: Tensor) -> Tensor:
        """Declare the next argument to be an output of another stage."""
        self._inputs.append(replace(other))
        return self._inputs[-1]

    def label(self, name: str, x: Tensor) -> Tensor:
        """Name a value for `stapes validate` to compare. This costs an ordinary run nothing."""
        self._labels[name] = x
        return x

    def finish(self, *outputs: Tensor) -> Program:
        instructions = tuple(self._instructions)
        return Program(self._name, tuple(self._inputs), instructions, outputs, self._labels)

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
        return self._record("linear", out, operands, (ACTIVATIONS.index(activation),), scale)

    def lookup(self, table: Matrix, ids: Tensor, *, residual: Tensor | None = None) -> Tensor:
        """residual + table[ids]."""
        self._expect(ids, ids.rows, 1, DType.I32)
        self._expect(residual, ids.rows, table.width)
        return self._record("lookup", Tensor(ids.rows, table.width), (table, ids, residual))

    def norm(self, x: Tensor, layer: Norm, *, activation: Activation = "identity") -> Tensor:
        """Layer normalisation of each row."""
        self._expect(x, x.rows, x.width)
        self._expect(layer.gain, 1, x.width)
        self._expect(layer.bias, 1, x.width)
        out, ints = Tensor(x.rows, x.width), (ACTIVATIONS.index(activation),)
        return self._record("layer_norm", out, (x, layer.gain, layer.bias), ints, layer.epsilon)

    def add(self, x: Tensor, y: Tensor, *, activation: Activation = "identity") -> Tensor:
        """activation(x + y). A y of one row is added to every row."""
        self._expect(x, x.rows, x.width)
        self._expect(y, 1 if y.rows == 1 else x.rows, x.width)
        out = Tensor(x.rows, x.width)
        return self._record("add", out, (x, y), (ACTIVATIONS.index(activation),))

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

    def transpose(self, x: Tensor, columns: int) -> Tensor:
        """Transpose each row, seen as a matrix of `columns` columns."""
        self._expect(x, x.rows, self._split(x.width, columns) * columns)
        return self._record("transpose", Tensor(x.rows, x.width), (x,), (columns,))

    def unfold(self, x: Tensor, taps: int, *, stride: int = 1, padding: int = 0) -> Tensor:
        """Lay each run of `taps` rows side by side, which turns a convolution into `linear`."""
        self._expect(x, x.rows, x.width)
        out = Tensor(strided(x.rows, taps - 2 * padding, stride), taps * x.width)
        return self._record("unfold", out, (x,), (stride, padding))

    def convolve_halving(
        self,
        x: Tensor,
        filters: Filters,
        bounds: Tensor,
        *,
        bands: int,
        padding: int,
        activation: Activation = "identity",
    ) -> Tensor:
        """A 3 x 3 convolution of stride 2 over rows of [bands, channels], or of [bands, 1].

        Bands get `padding` zeros before them and one after. Rows are not padded, but those outside
        `bounds`, which is (first, end), count as zeros.
        """
        channels = filters.taps.width
        inputs = 1 if x.width == bands else channels
        self._expect(x, x.rows, bands * inputs)
        self._expect(filters.taps, 9, channels)
        self._expect(filters.bias, 1, channels)
        self._expect(bounds, 1, 2, DType.I32)
        out = Tensor(strided(x.rows, 3, 2), (bands + padding) // 2 * channels)
        operands, ints = (x, filters.taps, filters.bias, bounds), (inputs, padding)
        return self._record(
            "convolve_halving", out, operands, (*ints, ACTIVATIONS.index(activation))
        )

    def convolve_causal(self, x: Tensor, filters: Filters, ring: Ring) -> Tensor:
        """Convolve each stream's frames, the last tap on the present. The ring holds taps - 1."""
        self._expect(x, x.rows, x.width)
        self._expect(filters.taps, max(2, filters.taps.count({})), x.width)
        self._expect(filters.bias, 1, x.width)
        self._expect(ring.frames, ring.frames.rows, x.width)
        self._expect(ring.runs, ring.runs.rows, 4, DType.I32)
        operands = (x, filters.taps, filters.bias, ring.frames, ring.runs)
        return self._record("convolve_causal", Tensor(x.rows, x.width), operands)

    def attend_chunks(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        keys: Ring,
        values: Ring,
        distances: Distances,
        heads: int,
    ) -> Tensor:
        """Attend to a frame's own chunk, and to the whole chunks among the `past` frames before it.

        The rings hold `past` frames. A run starts where a chunk does.
        """
        past, widest = max(1, distances.past), max(1, distances.widest_chunk)
        for x in (q, k, v):
            self._expect(x, q.rows, q.width)
        for ring in (keys, values):
            self._expect(ring.frames, keys.frames.rows, q.width)
        self._expect(keys.runs, keys.runs.rows, 4, DType.I32)
        self._expect(distances.table, past + 2 * widest - 1, q.width)
        self._expect(distances.biases, 2, q.width)
        tables = (keys.frames, values.frames, distances.table, distances.biases, keys.runs)
        out, scale = Tensor(q.rows, q.width), self._split(q.width, heads) ** -0.5
        return self._record("attend_chunks", out, (q, k, v, *tables), (heads, past, widest), scale)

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
