"""The sizes of a FastConformer, read from the header that transcribe.cpp calls "parakeet"."""

from __future__ import annotations

from dataclasses import dataclass

from stapes.audio import SAMPLE_RATE
from stapes.audio.mel import HOP
from stapes.errors import ModelError
from stapes.formats.checkpoint import Checkpoint

FFT_SIZE, WINDOW = 512, 400
ENCODER = "stt.parakeet.encoder"

_LONGEST_CONTEXT = 1024  # frames; Nemotron's is 70
_LONGEST_DURATION = 64  # frames; Parakeet's is 4

# The first published files name only their default lookahead.
_UNLISTED_CONTEXTS = {"nemotron-speech-streaming-en-0.6b": [70, 13, 70, 6, 70, 1, 70, 0]}

# Other variants share this header. Key: (what stapes runs, what its absence means).
_Rules = dict[str, tuple[object, object]]
_CHUNKED: _Rules = {
    "stt.parakeet.head_kind": ("rnnt", "tdt"),
    f"{ENCODER}.conv_norm_type": ("layer_norm", "batch_norm"),
    f"{ENCODER}.conv_context_right": (0, 0),
    "stt.frontend.normalize": ("none", "none"),
}
_FULL: _Rules = {
    f"{ENCODER}.att_context_style": ("regular", "regular"),
    f"{ENCODER}.conv_norm_type": ("batch_norm", "batch_norm"),
    "stt.frontend.normalize": ("per_feature", "per_feature"),
}
_ALWAYS: _Rules = {
    f"{ENCODER}.subsampling_factor": (8, 8),
    "stt.parakeet.joint.activation": ("relu", "relu"),
    "stt.parakeet.prompt.num_prompts": (0, 0),
    "stt.frontend.sample_rate": (SAMPLE_RATE, SAMPLE_RATE),
    "stt.frontend.n_fft": (FFT_SIZE, FFT_SIZE),
    "stt.frontend.win_length": (WINDOW, WINDOW),
    "stt.frontend.hop_length": (HOP, HOP),
    "stt.frontend.window": ("hann", "hann"),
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
    chunked: bool  # a cache-aware encoder, which streams; the other kind hears a whole window
    past_frames: int  # that attention may see
    lookaheads: list[int]  # the frames that it may see ahead, the default first
    predictor_layers: int
    predictor_width: int
    joint_width: int
    vocabulary: int  # with the blank
    durations: list[int]  # of a TDT, in frames
    languages: list[str]

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Settings:
        chunked = is_chunked(checkpoint)
        _require(checkpoint, (_CHUNKED if chunked else _FULL) | _ALWAYS)
        size, setting = checkpoint.size, checkpoint.setting
        width, heads = size(f"{ENCODER}.d_model"), size(f"{ENCODER}.n_heads")
        if width % heads or width % 2:
            raise checkpoint.damaged(f"its encoder cannot split {width} into {heads} heads")
        pre_emphasis = setting("stt.frontend.pre_emphasis", float)
        if not 0 <= pre_emphasis <= 1:
            raise checkpoint.damaged(f"its pre-emphasis is {pre_emphasis}")
        past, lookaheads = _chunked_context(checkpoint) if chunked else _full_context(checkpoint)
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
            chunked=chunked,
            past_frames=past,
            lookaheads=lookaheads,
            predictor_layers=size("stt.parakeet.predictor.n_layers"),
            predictor_width=size("stt.parakeet.predictor.hidden"),
            joint_width=size("stt.parakeet.joint.hidden"),
            vocabulary=size("stt.parakeet.predictor.vocab", least=2),
            durations=_durations(checkpoint),
            languages=checkpoint.items("general.languages", str, []) or ["en"],
        )


def is_chunked(checkpoint: Checkpoint) -> bool:
    return checkpoint.setting(f"{ENCODER}.att_context_style", str, "") == "chunked_limited"


def _require(checkpoint: Checkpoint, rules: _Rules) -> None:
    for key, (wanted, absent) in rules.items():
        if (found := checkpoint.setting(key, type(wanted), absent)) != wanted:
            raise ModelError(
                f"{checkpoint.path} has {key} {found!r}, and stapes runs only {wanted!r}. "
                "Use a Parakeet with a TDT or RNN-T head, or nemotron-speech-streaming-en-0.6b."
            )


def _durations(checkpoint: Checkpoint) -> list[int]:
    durations: list[int] = []
    if checkpoint.setting("stt.parakeet.head_kind", str, "tdt") != "rnnt":
        _require(checkpoint, {"stt.parakeet.head_kind": ("tdt", "tdt")})
        durations = checkpoint.items("stt.parakeet.tdt.durations", int)
        if not all(0 <= frames <= _LONGEST_DURATION for frames in durations):
            raise checkpoint.damaged(f"a duration is outside 0 to {_LONGEST_DURATION} frames")
    _require(checkpoint, {"stt.parakeet.joint.num_extra_outputs": (len(durations), 0)})
    return durations


def _full_context(checkpoint: Checkpoint) -> tuple[int, list[int]]:
    """In the header, -1 is no limit, and a centred convolution."""
    key, half = f"{ENCODER}.conv_context_right", checkpoint.size(f"{ENCODER}.conv_kernel") // 2
    if checkpoint.setting(key, int, -1) != -1:
        _require(checkpoint, {key: (half, half)})
    limits = (checkpoint.setting(f"{ENCODER}.att_context_{x}", int, -1) for x in ("left", "right"))
    left, right = (_LONGEST_CONTEXT if frames < 0 else frames for frames in limits)
    return left, [right]


def _chunked_context(checkpoint: Checkpoint) -> tuple[int, list[int]]:
    past = checkpoint.size(f"{ENCODER}.att_context_left", most=_LONGEST_CONTEXT)
    default = checkpoint.size(f"{ENCODER}.att_context_right", 0, _LONGEST_CONTEXT)
    unlisted = _UNLISTED_CONTEXTS.get(checkpoint.setting("stt.variant", str, ""), [])
    flat = checkpoint.items(f"{ENCODER}.att_context_size_choices", int, unlisted)
    pairs = zip(flat[0::2], flat[1::2], strict=False)
    offered = [right for left, right in pairs if left == past and 0 <= right <= _LONGEST_CONTEXT]
    return past, list(dict.fromkeys([default, *offered]))
