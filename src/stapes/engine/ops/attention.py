"""Attention over a memory that many rows share."""

from __future__ import annotations

from stapes.engine.ops.recorder import Recorder
from stapes.engine.program import Heads, Tensor
from stapes.engine.storage import DType
from stapes.errors import EngineError


class AttentionOps(Recorder):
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

    def attention_map(self, q: Tensor, memory: Tensor, head: int, width: int) -> Tensor:
        """The weights with which one head of `attend` mixes the memory, padded to `width`."""
        self.attend(q, memory)
        whole = self._instructions.pop()
        if not 0 <= head < whole.ints[0]:
            raise EngineError(f"{self._name}: there is no head {head}.")
        out, ints = Tensor(q.rows, width), (*whole.ints, head)
        return self._record("attention_map", out, whole.operands, ints, whole.real)

    def _attention(self, op: str, q: Tensor, keys: Heads, operands: tuple[Tensor, ...]) -> Tensor:
        self._expect(q, q.rows, q.width)
        heads = self._split(q.width, keys.key_size)
        self._split(heads, keys.count)
        out = Tensor(q.rows, heads * keys.value_size)
        return self._record(op, out, (q, *operands), (heads, keys.count), keys.key_size**-0.5)
