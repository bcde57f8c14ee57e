"""Presents a Whisper folder in the hub's layout under the names of a Whisper GGUF.

The names are transcribe.cpp's, so either engine runs the other's files.
"""

from __future__ import annotations

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy, and so safetensors, bfloat16)
import numpy as np
from safetensors import SafetensorError, safe_open

from stapes.audio.mel import hann_window, mel_filters
from stapes.engine.storage import DType, Stored
from stapes.errors import ModelError, first_line
from stapes.formats.checkpoint import MAX_SIZE, Checkpoint, TensorInfo, header, renamed

SETTINGS_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "vocab.json",
    "added_tokens.json",
    "merges.txt",
)
WEIGHTS_FILE, WEIGHTS_INDEX = "model.safetensors", "model.safetensors.index.json"

# Applied in order to the name of each tensor.
_RENAMES = {
    r"^(model\.)?(enc|dec)oder\.": r"\2.",
    r"\.layers\.": ".blocks.",
    r"\.conv1\.": ".conv.0.",
    r"\.conv2\.": ".conv.1.",
    r"\.embed_positions\.": ".pos_emb.",
    r"\.embed_tokens\.": ".token_embd.",
    r"\.layer_norm\.": ".final_norm.",
    r"\.final_layer_norm\.": ".norm_ffn.",
    r"\.encoder_attn_layer_norm\.": ".norm_cross.",
    r"\.encoder_attn\.": ".cross_attn.",
    r"^(enc.*)\.self_attn_layer_norm\.": r"\1.norm_attn.",
    r"^(enc.*)\.self_attn\.": r"\1.attn.",
    r"\.self_attn_layer_norm\.": ".norm_self.",
    r"\.(fc[12])\.": r".ffn.\1.",
    r"_proj\.": ".",
}

_FRONT_END = {
    "type": "mel",
    "sample_rate": 16000,
    "n_fft": 400,
    "win_length": 400,
    "hop_length": 160,
    "window": "hann_periodic",
    "normalize": "whisper_logmel",
    "dither": 0.0,
    "pre_emphasis": 0.0,
    "f_min": 0.0,
    "f_max": 8000.0,
    "pad_mode": "reflect",
    "center": True,
    "mel_norm": "slaney",
}

_FIRST_MULTILINGUAL_VOCABULARY = 51865


class WhisperFolder(Checkpoint):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._open_files = ExitStack()
        try:
            config = self._json("config.json")
            if config.get("model_type") != "whisper":
                raise ModelError(
                    f"{path} holds a {config.get('model_type')!r} model, which stapes does not "
                    "run. `stapes models` lists those that it does."
                )
            self.settings = self._settings(config)
            self._index_tensors()
        except FileNotFoundError as error:
            self.close()
            missing = Path(error.filename or WEIGHTS_FILE).name
            raise ModelError(
                f"{path} has no {missing}. Give a Whisper folder as transformers saves it, "
                "with its tokenizer and with safetensors."
            ) from error
        except KeyError as error:
            self.close()
            raise self.damaged(f"one of its JSON files lacks {error}") from error
        except (
            OSError,
            SafetensorError,
            ArithmeticError,
            LookupError,
            TypeError,
            AttributeError,
            ValueError,
        ) as error:
            self.close()
            raise self.damaged(f"{type(error).__name__}: {first_line(error)}") from error

    def read(self, name: str) -> Stored:
        if name in self._computed:
            return self._computed[name]
        file, original = self._sources[name]
        return Stored.of(file.get_tensor(original))

    def close(self) -> None:
        self._open_files.close()

    def _json(self, name: str) -> Any:
        try:
            return json.loads((self.path / name).read_text("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise self.damaged(f"{name} is not JSON in UTF-8 ({first_line(error)})") from error

    def _index_tensors(self) -> None:
        shards = [WEIGHTS_FILE]
        if not (self.path / WEIGHTS_FILE).exists() and (self.path / WEIGHTS_INDEX).exists():
            shards = shard_names(self.path / WEIGHTS_INDEX)
        bank = mel_filters(self.size("stt.frontend.num_mels", most=1024), 400)
        self._computed = {
            "frontend.mel_filterbank": Stored.of(bank),
            "frontend.window": Stored.of(hann_window(400)),
        }
        tensors = {name: TensorInfo(x.dtype, x.shape) for name, x in self._computed.items()}
        self._sources = {}
        for shard in shards:
            file = self._open_files.enter_context(safe_open(self.path / shard, "numpy"))
            for original in file.keys():  # noqa: SIM118  (not a dict)
                name = renamed(original, _RENAMES)
                if name.startswith(("enc.", "dec.")):  # proj_out repeats the embedding
                    self._sources[name] = file, original
                    tensors[name] = TensorInfo(
                        DType.F32, tuple(file.get_slice(original).get_shape())
                    )
        self.tensors = tensors

    def _vocabulary(self) -> tuple[dict[str, int], list[str]]:
        """Token ids and merges, from the files of the fast tokenizer or else of the slow one."""
        if (self.path / "vocab.json").exists() and not (self.path / "tokenizer.json").exists():
            lines = (self.path / "merges.txt").read_text("utf-8-sig").splitlines()
            merges = [line for line in lines if line and not line.startswith("#version")]
            return self._json("vocab.json") | self._json("added_tokens.json"), merges
        tokenizer = self._json("tokenizer.json")
        added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
        merges = [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]]
        return tokenizer["model"]["vocab"] | added, merges

    def _settings(self, config: dict[str, Any]) -> dict[str, Any]:
        if config.get("scale_embedding") or not config.get("tie_word_embeddings", True):
            raise ModelError(
                f"{self.path} scales or unties its embedding, which stapes does not support. "
                "Use a model fine-tuned from a published Whisper."
            )
        generation = dict(config)
        if (self.path / "generation_config.json").exists():
            generation |= self._json("generation_config.json")
        ids, merges = self._vocabulary()
        spelling = {number: token for token, number in ids.items()}
        size = min(config["vocab_size"], MAX_SIZE)
        tokens = [str(spelling.get(number, f"<|unused_{number}|>")) for number in range(size)]
        start, end, untimed = (
            ids[f"<|{x}|>"] for x in ("startoftranscript", "endoftext", "notimestamps")
        )
        multilingual = generation.get("is_multilingual", size >= _FIRST_MULTILINGUAL_VOCABULARY)
        tags = tokens[start + 1 : ids["<|translate|>"]] if multilingual else ["<|en|>"]
        frames = 2 * config["max_source_positions"]

        def stack(side: str) -> dict[str, Any]:
            return {
                "n_layers": config[f"{side}_layers"],
                "d_model": config["d_model"],
                "n_heads": config[f"{side}_attention_heads"],
                "ffn_dim": config[f"{side}_ffn_dim"],
                "activation": config.get("activation_function", "gelu"),
            }

        groups: dict[str, dict[str, Any]] = {
            "general": {"architecture": "whisper", "languages": [tag[2:-2] for tag in tags]},
            "stt.capability": {
                "lang_detect": multilingual,
                "translate": multilingual,
                "timestamps": True,
            },
            "stt.whisper.encoder": {
                **stack("encoder"),
                "num_mel_bins": config["num_mel_bins"],
                "max_source_positions": config["max_source_positions"],
            },
            "stt.whisper.decoder": {
                **stack("decoder"),
                "max_target_positions": config["max_target_positions"],
                "vocab_size": size,
                "tie_word_embeddings": True,
                "scale_embedding": False,
            },
            "stt.whisper": {
                "decoder_start_token_id": start,
                "sot_token_id": start,
                "no_timestamps_token_id": untimed,
                "transcribe_token_id": ids["<|transcribe|>"],
                "translate_token_id": ids["<|translate|>"],
                "prev_sot_token_id": ids["<|startofprev|>"],
                **{
                    key: np.array(generation.get(key) or [], np.int32)
                    for key in ("suppress_tokens", "begin_suppress_tokens")
                },
                # For word times: (layer, head) pairs, flattened.
                "alignment_heads": np.array(
                    generation.get("alignment_heads") or [], np.int32
                ).ravel(),
            },
            "stt.frontend": {
                **_FRONT_END,
                "num_mels": config["num_mel_bins"],
                "chunk_length": frames // 100,
                "n_samples": frames * 160,
                "nb_max_frames": frames,
            },
            "tokenizer.ggml": {
                "model": "gpt2",
                "pre": "gpt2",
                "tokens": tokens,
                "token_type": np.array(
                    [3 if end <= i <= untimed else 1 for i in range(size)], np.int32
                ),
                "merges": merges,
                **{f"{role}_token_id": end for role in ("bos", "eos", "padding")},
                "add_bos_token": False,
            },
        }
        return header(groups)


def shard_names(index: Path) -> list[str]:
    """The files that a safetensors index names, confined to its own folder."""
    weight_map = json.loads(index.read_text("utf-8-sig"))["weight_map"]
    return sorted({Path(name).name for name in weight_map.values()})
