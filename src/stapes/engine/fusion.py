"""Fuses neighbouring linear layers for the CPU's kernels. It changes no bit of any result."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from stapes.engine.program import Instruction, Program, Tensor

_MAX_SHARING = 3  # layers in one op, which then has all the buffers that an op can have


class _Layer(NamedTuple):
    out: Tensor
    x: Tensor
    matrix: Tensor
    bias: Tensor | None
    residual: Tensor | None
    activation: int
    scale: float

    @property
    def is_bare(self) -> bool:
        return self.residual is None and self.scale == 1


def fuse(program: Program) -> Program:
    """Join layers that read the same input, such as q, k and v, and the two of a feed-forward."""
    reads = Counter(x for op in program.instructions for x in op.operands)
    reads.update(program.outputs)
    layers = [_layer(op) for op in program.instructions]
    fused, index = [], 0
    while index < len(layers):
        following = layers[index : index + _MAX_SHARING]
        op, count = (
            _feed_forward(following, reads)
            or _sharing(following)
            or (program.instructions[index], 1)
        )
        fused.append(op)
        index += count
    return replace(program, instructions=tuple(fused))


def _layer(op: Instruction) -> _Layer | None:
    """Describe an op that is a quantised linear layer on whole rows, and no gate."""
    if op.op != "linear":
        return None
    (x, matrix, bias, residual), (activation, is_gate) = op.operands, op.ints
    if not x or not matrix or matrix.dtype.block_size == 1 or x.width != matrix.width or is_gate:
        return None
    return _Layer(op.results[0], x, matrix, bias, residual, activation, op.real)


def _feed_forward(
    layers: Sequence[_Layer | None], reads: Counter[Tensor | None]
) -> tuple[Instruction, int] | None:
    up, down, *_ = *layers, None
    if not up or not down or down.x is not up.out or reads[up.out] > 1:
        return None
    if not up.is_bare or down.activation or up.matrix.dtype != down.matrix.dtype:
        return None
    operands = up.x, up.matrix, up.bias, down.matrix, down.bias, down.residual
    return Instruction("feed_forward", (down.out,), operands, (up.activation,), down.scale), 2


def _sharing(layers: Sequence[_Layer | None]) -> tuple[Instruction, int] | None:
    joined: list[_Layer] = []
    for layer in layers:
        if not layer or not layer.is_bare or layer.activation:
            break
        if joined and (layer.x, layer.matrix.dtype) != (joined[0].x, joined[0].matrix.dtype):
            break
        joined.append(layer)
    if len(joined) < 2:
        return None
    weights = (x for layer in joined for x in (layer.matrix, layer.bias))
    results = tuple(layer.out for layer in joined)
    return Instruction("linears", results, (joined[0].x, *weights), (len(joined),)), len(joined)
