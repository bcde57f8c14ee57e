"""A small Parakeet TDT with random weights, in a folder as transformers saves it.

Its text is gibberish in three alphabets, of which it is never sure.
"""

import itertools
import json

import numpy as np
from safetensors.numpy import save_file

from support import needs

WIDTH, HEADS, LAYERS, HIDDEN, CHANNELS, JOINT = 128, 2, 2, 256, 16, 64
DURATIONS = [0, 1, 2, 3, 4]

CONTROLS = ["<unk>", "<|nospeech|>", "<pad>", "<|predict_lang|>", *"0123456789", "<|spltoken0|>"]
ALPHABETS = [("bdklmnrst", "aeo"), ("бдклм", "аео"), ("βδκλμ", "αεο")]  # noqa: RUF001
PIECES = CONTROLS + [
    "".join(letters)
    for alphabet in ALPHABETS
    for letters in itertools.product(["▁", ""], *alphabet)
]


def make_weights(pieces=PIECES, use_bias=False):
    random, weights = np.random.default_rng(0), {}

    def noise(deviation, *shape):
        return random.standard_normal(shape, np.float32) * np.float32(deviation)

    def layer(name, *shape, gain=1.0, bias=use_bias):
        weights[f"{name}.weight"] = noise(gain / np.sqrt(np.prod(shape[1:])), *shape)
        if bias:
            weights[f"{name}.bias"] = noise(0.1, shape[0])

    def norm(name):
        weights[f"{name}.weight"], weights[f"{name}.bias"] = (
            1 + noise(0.1, WIDTH),
            noise(0.1, WIDTH),
        )

    for i in (0, 2, 3, 5, 6):
        shape = (CHANNELS, 1, 1) if i in (3, 6) else (1, 3, 3)
        layer(f"encoder.subsampling.layers.{i}", CHANNELS, *shape, gain=1.4, bias=True)
    layer("encoder.subsampling.linear", WIDTH, 16 * CHANNELS, bias=True)
    for block in (f"encoder.layers.{i}" for i in range(LAYERS)):
        for name in ("feed_forward1", "self_att", "conv", "feed_forward2", "out"):
            norm(f"{block}.norm_{name}")
        for name in ("feed_forward1", "feed_forward2"):
            layer(f"{block}.{name}.linear1", HIDDEN, WIDTH)
            layer(f"{block}.{name}.linear2", WIDTH, HIDDEN)
        for name in "qkvo":
            layer(f"{block}.self_attn.{name}_proj", WIDTH, WIDTH, gain=1.3)
        layer(f"{block}.self_attn.relative_k_proj", WIDTH, WIDTH, gain=2, bias=False)
        for name in "uv":
            weights[f"{block}.self_attn.bias_{name}"] = noise(0.5, HEADS, WIDTH // HEADS)
        layer(f"{block}.conv.pointwise_conv1", 2 * WIDTH, WIDTH, 1)
        layer(f"{block}.conv.depthwise_conv", WIDTH, 1, 9)
        layer(f"{block}.conv.pointwise_conv2", WIDTH, WIDTH, 1)
        norm(f"{block}.conv.norm")
        weights[f"{block}.conv.norm.running_mean"] = noise(0.3, WIDTH)
        weights[f"{block}.conv.norm.running_var"] = np.exp(noise(0.5, WIDTH))
        weights[f"{block}.conv.norm.num_batches_tracked"] = np.array(1)
    layer("encoder_projector", JOINT, WIDTH, bias=True)
    weights["decoder.embedding.weight"] = noise(2, len(pieces) + 1, JOINT)
    weights["decoder.embedding.weight"][-1] = 0
    for n, side in itertools.product(range(2), ("ih", "hh")):
        weights[f"decoder.lstm.weight_{side}_l{n}"] = noise(2 / np.sqrt(JOINT), 4 * JOINT, JOINT)
        weights[f"decoder.lstm.bias_{side}_l{n}"] = noise(0.1, 4 * JOINT)
    layer("decoder.decoder_projector", JOINT, JOINT, gain=2, bias=True)
    layer("joint.head", len(pieces) + 1 + len(DURATIONS), JOINT, gain=3, bias=True)
    weights["joint.head.weight"] -= weights["joint.head.weight"].mean(1, keepdims=True)
    weights["joint.head.bias"][len(pieces)] = 2  # so that there are blanks too
    weights["joint.head.bias"][len(pieces) + 1] = -2  # transformers has no limit of tokens a frame
    return weights


def write_folder(path, pieces=PIECES, use_bias=False, scale_input=False):
    path.mkdir()
    encoder = {
        "model_type": "parakeet_encoder",
        "hidden_size": WIDTH,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": HEADS,
        "intermediate_size": HIDDEN,
        "subsampling_conv_channels": CHANNELS,
        "num_mel_bins": 128,
        "attention_bias": use_bias,
        "convolution_bias": use_bias,
        "scale_input": scale_input,
    }
    blank, outputs = len(pieces), len(pieces) + 1 + len(DURATIONS)
    config = {"model_type": "parakeet_tdt", "encoder_config": encoder, "durations": DURATIONS}
    config |= {"vocab_size": blank + 1, "blank_token_id": blank, "decoder_hidden_size": JOINT}
    files = {
        "config.json": config | {"pad_token_id": 2},
        "generation_config.json": {
            "decoder_start_token_id": blank,
            "pad_token_id": 2,
            "suppress_tokens": list(range(blank + 1, outputs)),
        },
        "tokenizer.json": {
            "model": {"vocab": {piece: i for i, piece in enumerate(pieces)}},
            "added_tokens": [{"id": blank, "content": "<blank>"}],
        },
    }
    for name, content in files.items():
        (path / name).write_text(json.dumps(content))
    save_file(make_weights(pieces, use_bias), path / "model.safetensors", {"format": "pt"})
    return path


def with_transformers(source, samples):
    """The encoder's output, and the (token, frame) of each emission, by the makers' code."""
    torch, transformers = needs.module("torch"), needs.module("transformers")
    needs.module("librosa")
    model = transformers.ParakeetForTDT.from_pretrained(source).eval()
    inputs = transformers.ParakeetFeatureExtractor(feature_size=128)(
        samples, sampling_rate=16000, return_tensors="pt"
    )
    with torch.no_grad():
        encoded = model.encoder(**inputs)
        output = model.generate(**inputs, max_new_tokens=2000)
    frames = int(encoded.attention_mask.sum())
    tokens, durations = output.sequences[0].tolist(), output.durations[0].tolist()
    steps = zip(tokens, itertools.accumulate([0, *durations]), strict=False)
    emitted = [step for step in steps if step[0] != model.config.blank_token_id]
    return encoded.last_hidden_state[0, :frames].numpy(), emitted
