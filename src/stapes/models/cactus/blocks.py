"""The layers that Whistle and Needle share, and the text decoder that is made of them.

They follow the JAX model in the package cactus-needle 3.2.8, whose makers call the design a Simple
Attention network.
"""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from stapes.engine.ops import MAX_RESIDUAL_STREAMS, CrossKV, HyperConnection, Linear, Ngrams, Ops
from stapes.engine.program import Tensor
from stapes.engine.storage import Stored
from stapes.errors import require_count
from stapes.models.cactus.caches import Caches
from stapes.models.cactus.weights import CactusWeights

Block = Callable[[int, Tensor], Tensor]  # of a block's index and its input
Watch = Callable[[int, Tensor], None]  # of a number of blocks, and the streams' mean after them

_OWN_STREAM_LOGIT = 4  # by which a block favours the residual stream that it owns


class GatedAttention:
    """x + post_norm(out(sigmoid(gate(h)) * attention(h))), where h = norm(x).

    It is grouped-query attention with QK-norm. With `taps`, each of q, k and v first passes through
    a short causal convolution.
    """

    def __init__(self, weights: CactusWeights, kv_heads: int, taps: int = 0) -> None:
        self.kv_heads = kv_heads
        self.norm = weights.gain("norm")
        key_size, value_size, width = weights.key_size, weights.value_size, weights.width
        sizes = {
            "q": weights.heads * key_size,
            "k": kv_heads * key_size,
            "v": kv_heads * value_size,
        }
        self.q, self.k, self.v = (weights.projection(x, n, width) for x, n in sizes.items())
        self.taps = [weights.constant(f"{x}_taps", taps, n) for x, n in sizes.items() if taps]
        self.q_norm, self.k_norm = (weights.gain(f"{x}_norm", key_size) for x in "qk")
        self.gate = weights.projection("gate", weights.heads * value_size, width)
        self.out = weights.projection("out", width, weights.heads * value_size)
        self.post_norm = weights.gain("post_norm", scale=weights.sigmoid("scale"))

    def self_attention(self, ops: Ops, x: Tensor, rope: Tensor) -> Tensor:
        h = ops.rms_norm(x, self.norm)
        q, k, v = (ops.linear(h, layer) for layer in (self.q, self.k, self.v))
        q, k = ops.rotary_norm(q, self.q_norm, rope), ops.rotary_norm(k, self.k_norm, rope)
        kv = ops.pack_kv(k, v, self.kv_heads, self.k.weight.dtype)
        return self._output(ops, x, h, ops.attend(q, kv))

    def cached_self_attention(
        self, ops: Ops, x: Tensor, rope: Tensor, caches: Caches, span: int
    ) -> Tensor:
        h = ops.rms_norm(x, self.norm)
        q, k, v = (ops.linear(h, layer) for layer in (self.q, self.k, self.v))
        if self.taps:
            q, k, v = map(caches.convolve, (q, k, v), self.taps)
        q, k = ops.rotary_norm(q, self.q_norm, rope), ops.rotary_norm(k, self.k_norm, rope)
        return self._output(ops, x, h, caches.attend(q, k, v, self.kv_heads, span))

    def cross_kv(self, ops: Ops, source: Tensor) -> Tensor:
        k, v = ops.linear(source, self.k), ops.linear(source, self.v)
        return ops.pack_kv(ops.rms_norm(k, self.k_norm), v, self.kv_heads, self.k.weight.dtype)

    def cross_attention(self, ops: Ops, x: Tensor, kv: CrossKV) -> tuple[Tensor, Tensor]:
        """Return the result and the queries, which word timestamps need."""
        h = ops.rms_norm(x, self.norm)
        q = ops.rms_norm(ops.linear(h, self.q), self.q_norm)
        return self._output(ops, x, h, ops.attend(q, kv)), q

    def _output(self, ops: Ops, x: Tensor, h: Tensor, attended: Tensor) -> Tensor:
        y = ops.linear(ops.gate(attended, h, self.gate), self.out)
        return ops.rms_norm(y, self.post_norm, residual=x)


class Engram:
    """Looks the latest n-grams up in hashed embedding tables, and adds what matches x to it."""

    def __init__(self, weights: CactusWeights) -> None:
        file = weights.checkpoint
        orders = tuple(file.items("engram.orders", int))
        slots, row, tables = (file.size(f"engram.{key}") for key in ("slots", "row", "tables"))
        if not orders or tables % len(orders) or not 1 <= min(orders) <= max(orders) <= 64:
            raise file.damaged(f"its {tables} engram tables cannot have the orders {orders}")
        per_order = tables // len(orders)
        self.ngrams = Ngrams(orders, per_order, slots, file.size("engram.stride", 0) or per_order)
        self.tables = weights.matrix("tables", tables * slots, row)
        self.key = weights.projection("key", weights.width, tables * row)
        self.value = weights.projection("value", weights.width, tables * row)
        self.taps = weights.constant("taps", file.size("engram.taps", most=64), weights.width)
        self.dilation = file.size("engram.spacing", most=64)

    def __call__(self, ops: Ops, x: Tensor, caches: Caches) -> Tensor:
        embedded = ops.lookup(self.tables, caches.hash(self.ngrams), optional=True)
        value = caches.convolve(ops.linear(embedded, self.value), self.taps, self.dilation)
        return ops.add_matching(x, ops.linear(embedded, self.key), value)


class HyperConnections:
    """Runs blocks on several residual streams, as in mHC (Xie et al., 2025), and then a norm.

    `running` lists the layers that run, of the file's `layers`. Each stream starts as scale * x.
    """

    def __init__(
        self,
        weights: CactusWeights,
        streams: int,
        layers: int,
        running: Sequence[int],
        scale: float,
    ) -> None:
        executor, own = weights.executor, weights.under("lanes")  # the file's word for streams
        # A layer's logits of H_pre, H_post and H_res are slope * (projection @ norm(x)) + bias.
        slopes, biases, projections = [], [], []
        for part, shape in (("pre", [streams]), ("post", [streams]), ("res", [streams, streams])):
            count = prod(shape)
            slopes.append(own.floats(f"a_{part}", layers)[:, None].repeat(count, 1))
            biases.append(own.floats(f"b_{part}", layers, *shape).reshape(layers, count))
            phi = own.stored(f"phi_{part}", layers * count, streams * weights.width)
            projections.append([phi.rows(layer * count, count) for layer in running])
        self.connections = []
        # The weights are those of the layer, but the stream that it owns follows its new place.
        for place, layer in enumerate(running):
            favour = np.where(np.arange(streams) == place % streams, _OWN_STREAM_LOGIT, 0)
            pre, post, res = (x[layer] for x in biases)
            bias = [pre + 2 * favour - _OWN_STREAM_LOGIT, post + favour - _OWN_STREAM_LOGIT, res]
            affine = executor.constant(np.block([[x[layer] for x in slopes], bias]))
            joined = Stored.stack([x[place] for x in projections])
            joined = Stored.of(joined.floats()) if weights.exact else joined
            projection = Linear(executor.matrix(joined, weights.quantised))
            self.connections.append(HyperConnection(streams, projection, affine))
        self.expand = executor.constant(np.full((streams, 1), scale))
        self.mean = executor.constant(np.full(streams, 1 / streams))
        self.norm, self._prefix = weights.gain("norm"), weights.prefix

    def __call__(self, ops: Ops, x: Tensor, block: Block, watch: Watch | None = None) -> Tensor:
        streams = ops.mix_parts(x, self.expand)  # [rows, streams * width]
        if watch:
            watch(0, ops.mix_parts(streams, self.mean))
        for i, connection in enumerate(self.connections):
            x, mix = ops.hyper_read(streams, connection)
            streams = ops.hyper_write(streams, mix, x, block(i, x))
            ops.label(f"{self._prefix}block.{i}.out", streams)
            if watch:
                watch(i + 1, ops.mix_parts(streams, self.mean))
        return ops.rms_norm(ops.mix_parts(streams, self.mean), self.norm)


class DecoderBlock:
    """One layer's weights. Only some layers have an engram, and only Whistle's have `cross`."""

    def __init__(self, weights: CactusWeights, layer: int) -> None:
        file, own = weights.checkpoint, weights.under(f"dec.{layer}")
        sites = file.items("engram.layers", int)
        self.engram = None
        if layer in sites:
            self.engram = Engram(weights.under(f"engram.{sites.index(layer)}"))
        self.attention = GatedAttention(own.under("attn"), weights.kv_heads, file.size("taps", 0))
        is_global = file.setting("global_layers", int) & (1 << layer)
        self.span = 0 if is_global else file.size("local_span", 0)  # the sliding window, if not 0
        self.cross = GatedAttention(own.under("cross"), weights.heads) if file.is_speech else None
        self.mlp = own.mlp("mlp")


class Decoder:
    """A causal Transformer over tokens. With a `depth`, only that many of its layers run."""

    def __init__(self, weights: CactusWeights, depth: int | None, max_tokens: int) -> None:
        file, width = weights.checkpoint, weights.width
        layers, streams = file.size("layers"), file.size("lanes", most=MAX_RESIDUAL_STREAMS)
        if depth is not None:
            require_count("depth", depth, layers, least=min(2, layers))
        self.running = layers_at_depth(layers, depth or layers)
        self.blocks = [DecoderBlock(weights, layer) for layer in self.running]
        self.cross = [block.cross for block in self.blocks if block.cross]
        self.stack = HyperConnections(
            weights.under("dec"), streams, layers, self.running, width**0.5
        )
        self.embedding = weights.matrix("embedding", file.size("vocabulary"), width)  # tied
        angles = np.outer(range(max_tokens), weights.rope_frequencies)
        table = np.hstack([np.cos(angles), np.sin(angles)], dtype=np.float32)
        self.rope = weights.executor.matrix(Stored.of(table))

    def __call__(
        self, ops: Ops, caches: Caches, cross: Block | None = None, watch: Watch | None = None
    ) -> Tensor:
        """Record one step, up to the final norm. `cross` records a block's cross-attention."""
        rope = ops.lookup(self.rope, caches.positions)

        def block(i: int, x: Tensor) -> Tensor:
            layer = self.blocks[i]
            x = layer.engram(ops, x, caches) if layer.engram else x
            x = layer.attention.cached_self_attention(ops, x, rope, caches, layer.span)
            x = cross(i, x) if cross else x
            return ops.monarch(x, layer.mlp)

        return self.stack(ops, ops.lookup(self.embedding, caches.tokens), block, watch)


def layers_at_depth(layers: int, depth: int) -> list[int]:
    """Follow the makers' ladder: the first layer, the last, then the middle of the widest gap."""
    chosen = sorted({0, layers - 1})
    while len(chosen) < depth:
        gap = int(np.diff(chosen).argmax())
        chosen.insert(gap + 1, (chosen[gap] + chosen[gap + 1]) // 2)
    return chosen
