"""The sizes of a Nemotron, read from the header that transcribe.cpp calls "parakeet"."""

from __future__ import annotations

from dataclasses import dataclass

from stapes.audio import SAMPLE_RATE
from stapes.audio.mel import HOP
from stapes.errors import ModelError
from stapes.formats.checkpoint import Checkpoint

FFT_SIZE, WINDOW = 512, 400
ENCODER = "stt.parakeet.encoder"

_LONGEST_CONTEXT = 1024  # frames; the published model's is 70

# The first published files name only their default lookahead.
_UNLISTED_CONTEXTS = {"nemotron-speech-streaming-en-0.6b": [70, 13, 70, 6, 70, 1, 70, 0]}

# Parakeet's other variants share this header. Key: (what stapes runs, what its absence means).
_REQUIRED: dict[str, tuple[object, object]] = {
    "stt.parakeet.head_kind": ("rnnt", "tdt"),
    f"{ENCODER}.att_context_style": ("chunked_limited", "regular"),
    f"{ENCODER}.conv_norm_type": ("layer_norm", "batch_norm"),
    f"{ENCODER}.conv_context_right": (0, 0),
    f"{ENCODER}.subsampling_factor": (8, 8),
    "stt.parakeet.joint.activation": ("relu", "relu"),
    "stt.parakeet.joint.num_extra_outputs": (0, 0),
    "stt.parakeet.prompt.num_prompts": (0, 0),
    "stt.frontend.sample_rate": (SAMPLE_RATE, SAMPLE_RATE),
    "stt.frontend.n_fft": (FFT_SIZE, FFT_SIZE),
    "stt.frontend.win_length": (WINDOW, WINDOW),
    "stt.frontend.hop_length": (HOP, HOP),
    "stt.frontend.window": ("hann", "hann"),
    "stt.frontend.normalize": ("none", "none"),
    "stt.frontend.f_min": (0.0, 0.0),
    "stt.frontend.f_max": (SAMPLE_RATE / 2, SAMPLE_RATE / 2),
}


@dataclass(frozen=True)
class Settings:
    bands: int
    pre_emphasis: float
    channels: int  # of the subsampler
    layers: int
    width: int
    heads: int
    hidden: int
    taps: int
    use_bias: bool
    xscaling: bool
    past_frames: int
    lookaheads: list[int]  # in frames, the default first
    predictor_layers: int
    predictor_width: int
    joint_width: int
    vocabulary: int  # with the blank
    languages: list[str]

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Settings:
        for key, (wanted, absent) in _REQUIRED.items():
            if (found := checkpoint.setting(key, type(wanted), absent)) != wanted:
                raise ModelError(
                    f"{checkpoint.path} has {key} {found!r}, and stapes runs only {wanted!r}. "
                    "Use nemotron-speech-streaming-en-0.6b or a model fine-tuned from it."
                )
        size, setting = checkpoint.size, checkpoint.setting
        width, heads = size(f"{ENCODER}.d_model"), size(f"{ENCODER}.n_heads")
        if width % heads or width % 2:
            raise checkpoint.damaged(f"its encoder cannot split {width} into {heads} heads")
        pre_emphasis = setting("stt.frontend.pre_emphasis", float)
        if not 0 <= pre_emphasis <= 1:
            raise checkpoint.damaged(f"its pre-emphasis is {pre_emphasis}")
        past = size(f"{ENCODER}.att_context_left", most=_LONGEST_CONTEXT)
        return cls(
            bands=size("stt.frontend.num_mels", most=1024),
            pre_emphasis=round(pre_emphasis, 6),  # undoes the file's rounding to float32
            channels=size(f"{ENCODER}.subsampling_channels"),
            layers=size(f"{ENCODER}.n_layers"),
            width=width,
            heads=heads,
            hidden=size(f"{ENCODER}.d_ff"),
            taps=size(f"{ENCODER}.conv_kernel", least=2),
            use_bias=setting(f"{ENCODER}.use_bias", bool, False),
            xscaling=setting(f"{ENCODER}.xscaling", bool, False),
            past_frames=past,
            lookaheads=_lookaheads(checkpoint, past),
            predictor_layers=size("stt.parakeet.predictor.n_layers"),
            predictor_width=size("stt.parakeet.predictor.hidden"),
            joint_width=size("stt.parakeet.joint.hidden"),
            vocabulary=size("stt.parakeet.predictor.vocab", least=2),
            languages=checkpoint.items("general.languages", str, []) or ["en"],
        )


def _lookaheads(checkpoint: Checkpoint, past: int) -> list[int]:
    default = checkpoint.size(f"{ENCODER}.att_context_right", 0, _LONGEST_CONTEXT)
    unlisted = _UNLISTED_CONTEXTS.get(checkpoint.setting("stt.variant", str, ""), [])
    flat = checkpoint.items(f"{ENCODER}.att_context_size_choices", int, unlisted)
    pairs = zip(flat[0::2], flat[1::2], strict=False)
    offered = [right for left, right in pairs if left == past and 0 <= right <= _LONGEST_CONTEXT]
    return list(dict.fromkeys([default, *offered]))
