"""The GGUF header of a Nemotron, from NeMo's configuration, shapes and tokenizer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from sentencepiece import SentencePieceProcessor

from stapes.formats.checkpoint import header

Shapes = Mapping[str, tuple[int, ...]]

# What the header has no key for, and so takes for granted. Section, key, value, NeMo's default.
_ASSUMED = [
    ("encoder", "subsampling", "dw_striding", "striding"),
    ("encoder", "causal_downsampling", True, False),
    ("encoder", "self_attention_model", "rel_pos", "rel_pos"),
    ("preprocessor", "log", True, True),
    ("preprocessor", "mag_power", 2, 2),
    ("preprocessor", "frame_splicing", 1, 1),
]


def nemo_header(name: str, config: Any, shapes: Shapes, tokenizer: bytes) -> dict[str, object]:
    """Sizes come from the tensors where they can, since NeMo's YAML may only refer to them."""
    for section, key, wanted, default in _ASSUMED:
        if config[section].get(key, default) != wanted:
            raise KeyError(f"{section}.{key}: {wanted}")
    vocabulary, predictor_width = shapes["pred.embed.weight"]
    outputs, joint_width = shapes["joint.out.weight"]
    prompts = shapes.get("prompt_kernel.0.weight", (0,))[0]
    return header(
        {
            "general": {
                "architecture": "parakeet",
                "name": name.encode(errors="replace").decode(),
                "basename": "parakeet-rnnt",
                "languages": ["en"],
            },
            "stt": {"variant": "nemotron-speech-streaming-en-0.6b", "capability.streaming": True},
            "stt.parakeet": {"head_kind": "rnnt" if outputs == vocabulary else "tdt"},
            "stt.parakeet.prompt": {"num_prompts": prompts} if prompts else {},
            "stt.parakeet.encoder": _encoder(config["encoder"], shapes),
            "stt.parakeet.predictor": {
                "hidden": predictor_width,
                "n_layers": sum(name.endswith(".Wx") for name in shapes),
                "vocab": vocabulary,
            },
            "stt.parakeet.joint": {
                "hidden": joint_width,
                "num_extra_outputs": outputs - vocabulary,
                "activation": _text(config["joint"]["jointnet"]["activation"]),
            },
            "stt.frontend": _front_end(config["preprocessor"]),
            "tokenizer.ggml": _tokenizer(tokenizer),
        }
    )


def _encoder(encoder: Any, shapes: Shapes) -> dict[str, object]:
    hidden, width = shapes["enc.blocks.0.ff1.linear1.weight"]
    taps = shapes["enc.blocks.0.conv.depthwise.weight"][-1]
    contexts = encoder.get("att_context_size") or [-1, -1]
    pairs = contexts if isinstance(contexts[0], list) else [contexts]
    flat = np.array([(int(left), int(right)) for left, right in pairs], np.int32).ravel()
    reach = encoder.get("conv_context_size") or [taps // 2] * 2
    before, after = (taps - 1, 0) if reach == "causal" else reach
    return {
        "n_layers": sum(name.endswith(".pos_bias_u") for name in shapes),
        "d_model": width,
        "n_heads": shapes["enc.blocks.0.attn.pos_bias_u"][0],
        "d_ff": hidden,
        "conv_kernel": taps,
        "subsampling_factor": int(encoder["subsampling_factor"]),
        "subsampling_channels": shapes["enc.pre_encode.conv.0.weight"][0],
        "pos_emb_max_len": int(encoder.get("pos_emb_max_len", 5000)),
        "use_bias": "enc.blocks.0.ff1.linear1.bias" in shapes,
        "xscaling": bool(encoder.get("xscaling", True)),
        "att_context_left": flat[0],
        "att_context_right": flat[1],
        "att_context_style": _text(encoder.get("att_context_style", "regular")),
        "att_context_size_choices": flat,
        "conv_context_left": np.int32(int(before)),
        "conv_context_right": np.int32(int(after)),
        "conv_norm_type": _text(encoder.get("conv_norm_type", "batch_norm")),
        # How transcribe.cpp cuts a stream for three causal convolutions of stride 2.
        "streaming.pre_encode_cache_size": np.int32(9),
        "streaming.drop_extra_pre_encoded": np.int32(2),
        "streaming.sampling_frames_first": np.int32(1),
    }


def _front_end(settings: Any) -> dict[str, object]:
    rate = int(settings.get("sample_rate", 16000))
    normalize = _text(settings.get("normalize", "per_feature") or "none")
    return {
        "type": "mel",
        "num_mels": int(settings["features"]),
        "sample_rate": rate,
        "n_fft": int(settings.get("n_fft") or 512),
        "win_length": round(float(settings["window_size"]) * rate),
        "hop_length": round(float(settings["window_stride"]) * rate),
        "window": _text(settings.get("window", "hann")),
        "normalize": "none" if normalize == "na" else normalize,
        "dither": float(settings.get("dither", 1e-5)),
        "pre_emphasis": float(settings.get("preemph", 0.97) or 0),
        "f_min": float(settings.get("lowfreq", 0)),
        "f_max": float(settings.get("highfreq") or rate / 2),
    }


def _tokenizer(proto: bytes) -> dict[str, object]:
    model = SentencePieceProcessor(model_proto=proto)
    ids = range(model.get_piece_size())
    tests = {2: model.is_unknown, 3: model.is_control, 5: model.is_unused, 6: model.is_byte}
    kinds = [next((kind for kind, test in tests.items() if test(i)), 1) for i in ids]
    special = {"unknown": model.unk_id(), "bos": model.bos_id(), "eos": model.eos_id()}
    return {
        "model": "bpe",
        "tokens": [*map(model.id_to_piece, ids), "<blank>"],
        "scores": np.array([*map(model.get_score, ids), 0], np.float32),
        "token_type": np.array([*kinds, 3], np.int32),
        "blank_token_id": len(ids),
        **{f"{role}_token_id": token for role, token in special.items() if token >= 0},
    }


def _text(value: str) -> str:
    return value.lower()  # which also refuses anything but a string
