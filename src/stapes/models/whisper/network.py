"""OpenAI's Whisper, an encoder-decoder Transformer that turns 30 s of audio into tokens.

It follows Radford et al. (2022), and is tested against the Whisper of transformers.
"""

from collections.abc import Sequence
from functools import partial, reduce
from math import ceil

import numpy as np

from stapes.audio.mel import HOP, FrontEnd
from stapes.engine.batcher import DecoderStep
from stapes.engine.ops import CrossKV, KVCache, Linear, Ops
from stapes.engine.program import Program, Tensor
from stapes.engine.storage import Array, DType, Floats
from stapes.formats.checkpoint import Checkpoint
from stapes.models.blocks import FeedForward, Weights
from stapes.models.network import AttentionNetwork
from stapes.models.whisper.defaults import DEFAULT_LANGUAGE, DEFAULT_TASK, can_translate
from stapes.models.whisper.tokenizer import WhisperTokenizer

FFT_SIZE = 400
SAMPLES_PER_FRAME = 2 * HOP  # of the encoder's output


class Dimensions:
    """The sizes of the encoder or of the decoder."""

    def __init__(self, checkpoint: Checkpoint, side: str, positions: str) -> None:
        prefix = f"stt.whisper.{side}"
        self.layers = checkpoint.size(f"{prefix}.n_layers")
        self.width = checkpoint.size(f"{prefix}.d_model")
        self.heads = checkpoint.size(f"{prefix}.n_heads")
        self.hidden = checkpoint.size(f"{prefix}.ffn_dim")
        if self.width % self.heads:
            raise checkpoint.damaged(
                f"its {side} cannot split {self.width} into {self.heads} heads"
            )
        if checkpoint.setting(f"{prefix}.activation", str) != "gelu":
            raise checkpoint.damaged(f"its {side} does not use GELU")
        self.positions = checkpoint.size(f"{prefix}.{positions}", 8, 8192)


class Attention:
    """x + out(attention(q(norm(x)), keys, values)).

    The keys and values come from x itself, from the KV cache, or from the encoder's output.
    """

    def __init__(self, weights: Weights, size: Dimensions, name: str, norm: str) -> None:
        self.q, self.k, self.v, self.out = (
            weights.linear(f"{name}.{part}", size.width, size.width, bias=part != "k")
            for part in ("q", "k", "v", "out")
        )
        self.norm, self.heads = weights.norm(norm, size.width), size.heads

    def self_attention(self, ops: Ops, x: Tensor) -> Tensor:
        h = ops.norm(x, self.norm)
        q = ops.linear(h, self.q)
        return ops.linear(ops.attend(q, self.project_kv(ops, h)), self.out, residual=x)

    def cached_self_attention(self, ops: Ops, x: Tensor, cache: KVCache) -> Tensor:
        h = ops.norm(x, self.norm)
        q, k, v = (ops.linear(h, layer) for layer in (self.q, self.k, self.v))
        return ops.linear(ops.attend_cached(q, k, v, cache, self.heads), self.out, residual=x)

    def cross_attention(self, ops: Ops, x: Tensor, kv: CrossKV) -> tuple[Tensor, Tensor]:
        """Return the result and the queries, which word timestamps need."""
        q = ops.linear(ops.norm(x, self.norm), self.q)
        return ops.linear(ops.attend(q, kv), self.out, residual=x), q

    def project_kv(self, ops: Ops, source: Tensor) -> Tensor:
        k, v = ops.linear(source, self.k), ops.linear(source, self.v)
        return ops.pack_kv(k, v, self.heads, self.k.weight.dtype)


def _feed_forward(weights: Weights, size: Dimensions) -> FeedForward:
    norm = weights.norm("norm_ffn", size.width)
    up = weights.linear("ffn.fc1", size.hidden, size.width)
    return FeedForward(norm, up, weights.linear("ffn.fc2", size.width, size.hidden), "gelu")


class Encoder:
    def __init__(self, weights: Weights, size: Dimensions, bands: int) -> None:
        self.conv1 = weights.convolution("conv.0", size.width, bands, 3)
        self.conv2 = weights.convolution("conv.1", size.width, size.width, 3)
        self.positions = weights.constant("pos_emb.weight", size.positions, size.width)
        self.blocks = [
            (Attention(block, size, "attn", "norm_attn"), _feed_forward(block, size))
            for block in (weights.under(f"blocks.{i}") for i in range(size.layers))
        ]
        self.norm = weights.norm("final_norm", size.width)

    def __call__(self, ops: Ops, mel: Tensor) -> Tensor:
        x = ops.linear(ops.unfold(mel, 3, padding=1), self.conv1, activation="gelu")
        x = ops.unfold(x, 3, stride=2, padding=1)  # [frames, 3 * width]
        x = ops.linear(x, self.conv2, activation="gelu", residual=self.positions)
        ops.label("enc.pre_encode.out", x)
        for i, (attention, feed_forward) in enumerate(self.blocks):
            x = ops.label(f"enc.block.{i}.out", feed_forward(ops, attention.self_attention(ops, x)))
        return ops.label("enc.final", ops.norm(x, self.norm))


class DecoderBlock:
    def __init__(self, weights: Weights, size: Dimensions) -> None:
        self.attention = Attention(weights, size, "self_attn", "norm_self")
        self.cross = Attention(weights, size, "cross_attn", "norm_cross")
        self.feed_forward = _feed_forward(weights, size)

    def __call__(self, ops: Ops, x: Tensor, cache: KVCache, kv: CrossKV) -> tuple[Tensor, Tensor]:
        x = self.attention.cached_self_attention(ops, x, cache)
        x, q = self.cross.cross_attention(ops, x, kv)
        return self.feed_forward(ops, x), q


class Decoder:
    def __init__(
        self, weights: Weights, size: Dimensions, vocabulary: int, encoded: Tensor
    ) -> None:
        self.blocks = [DecoderBlock(weights.under(f"blocks.{i}"), size) for i in range(size.layers)]
        self.norm = weights.norm("final_norm", size.width)
        self.embedding = weights.matrix("token_embd.weight", vocabulary, size.width)  # tied
        self.positions = weights.matrix("pos_emb.weight", size.positions, size.width)
        # The cross-attention keys and values are a program of their own, run once for all steps.
        ops, self._frames = Ops("cross"), encoded.fixed_rows
        source = ops.input_like(encoded)
        self.cross_kv = ops.finish(*(block.cross.project_kv(ops, source) for block in self.blocks))

    def step(self, searches: int, alignment_heads: Sequence[tuple[int, int]] = ()) -> Program:
        """Record a step that gives logits, or the log of these (layer, head)s' cross-attention."""
        ops, width = Ops("align" if alignment_heads else "decoder"), self.embedding.width
        kvs = ops.cross_kv(self.cross_kv.outputs, searches)
        tokens, positions = ops.input("rows", 1, DType.I32), ops.input("rows", 1, DType.I32)
        paths = ops.input("rows", self.positions.fixed_rows, DType.I32)
        x = ops.lookup(self.embedding, tokens, residual=ops.lookup(self.positions, positions))
        queries = []
        for block, kv in zip(self.blocks, kvs, strict=True):
            cache = KVCache(ops.input("cells", width), ops.input("cells", width), paths, positions)
            x, q = block(ops, x, cache, kv)
            queries.append(q)
        if alignment_heads:
            maps = (
                ops.attention_map(queries[layer], kvs[layer].each[0], head, self._frames)
                for layer, head in alignment_heads
            )
            return ops.finish(ops.logarithm(reduce(ops.add, maps), 1e-9 * len(alignment_heads)))
        logits = ops.linear(ops.norm(x, self.norm), Linear(self.embedding))
        return ops.finish(ops.label("dec.logits", logits))


class Whisper(AttentionNetwork):
    """The compiled stages of one checkpoint. It holds no state, so threads may share it."""

    samples_per_frame = SAMPLES_PER_FRAME

    def __init__(self, weights: Weights) -> None:
        checkpoint, executor = weights.checkpoint, weights.executor
        audio = Dimensions(checkpoint, "encoder", "max_source_positions")
        text = Dimensions(checkpoint, "decoder", "max_target_positions")
        if audio.width != text.width:
            raise checkpoint.damaged("its encoder and its decoder differ in width")
        self.tokenizer = tokenizer = WhisperTokenizer(checkpoint)
        self.executor, self.width, self.pieces = executor, audio.width, tokenizer.pieces
        self.languages, self.language_tokens = tokenizer.languages, tokenizer.language_tokens
        self.start_token, self.rules = tokenizer.start, tokenizer.rules
        if tokenizer.multilingual:
            self.can_translate = can_translate(checkpoint)
            self.always_translates = checkpoint.setting(DEFAULT_TASK, str, "") == "translate"
            self.default_language = checkpoint.setting(DEFAULT_LANGUAGE, str, "")
        if not set(self.default_language.split(",")) <= {"", *self.languages}:
            raise checkpoint.damaged("its default language is not one of its languages")
        self.max_tokens = text.positions
        self.window_samples = audio.positions * SAMPLES_PER_FRAME

        bands, frames = checkpoint.size("stt.whisper.encoder.num_mel_bins"), 2 * audio.positions
        filters = weights.floats("frontend.mel_filterbank", bands, FFT_SIZE // 2 + 1)
        window = weights.floats("frontend.window", FFT_SIZE)
        self.mel = FrontEnd(executor, window, filters, lambda ops, x: ops.log_range(x, frames))

        ops = Ops("encoder")
        mel = ops.label("enc.mel.in", ops.input(frames, bands))
        encoded = Encoder(weights.under("enc"), audio, bands)(ops, mel)
        decoder = Decoder(weights.under("dec"), text, tokenizer.count, encoded)
        self.encoder = executor.compile(ops.finish(encoded))
        self.cross = executor.compile(decoder.cross_kv)
        self.step = DecoderStep(executor, decoder.step)
        heads = _alignment_heads(checkpoint, text)
        self.align = DecoderStep(executor, partial(decoder.step, alignment_heads=heads))

    def features(self, samples: Floats) -> Floats:
        """Return the log-mel spectrogram of at most one window, padded with silence to a whole."""
        half = FFT_SIZE // 2
        # Frames that see only padding need no transform: `log_range` fills them with its floor.
        frames = min(self.window_samples // HOP, (len(samples) + half) // HOP + 1)
        silence = min(FFT_SIZE, self.window_samples - len(samples))
        padded = np.pad(np.pad(samples, (0, silence)), half, "reflect")
        return self.mel(padded, frames)[1]

    def encode(self, features: Floats) -> Floats:
        return self.encoder(features)[0]

    def embed(self, samples: Floats) -> Floats:
        return self.encode(self.features(samples))[: ceil(len(samples) / SAMPLES_PER_FRAME)]

    def cross_kv(self, encoded: Floats) -> Sequence[Array]:
        return self.cross(encoded)

    def prompt(self, language: str, translate: bool) -> list[int]:
        """Ask for no timestamp tokens, since cross-attention gives closer times."""
        tokenizer = self.tokenizer
        if not tokenizer.multilingual:
            return [tokenizer.start, tokenizer.no_timestamps]
        task = tokenizer.translate if translate else tokenizer.transcribe
        return [tokenizer.start, self.language_tokens[language], task, tokenizer.no_timestamps]


def _alignment_heads(checkpoint: Checkpoint, size: Dimensions) -> list[tuple[int, int]]:
    """Return the (layer, head)s that follow the audio: the file's, or those of the last half."""
    flat = checkpoint.items("stt.whisper.alignment_heads", int, [])
    named = set(zip(flat[0::2], flat[1::2], strict=False))
    every = [(layer, head) for layer in range(size.layers) for head in range(size.heads)]
    last_half = [(layer, head) for layer, head in every if layer >= size.layers // 2]
    return [pair for pair in every if pair in named] or last_half
