"""Raw PCM that arrives in pieces of any size, as 16 kHz mono floats."""

from __future__ import annotations

import struct
from contextlib import suppress
from typing import BinaryIO, Literal

import numpy as np

from stapes.audio import SAMPLE_RATE
from stapes.audio.downmix import Downmix
from stapes.audio.source import finite
from stapes.engine.storage import Floats
from stapes.errors import AudioError, require_count

Encoding = Literal["u8", "s16le", "s24le", "s32le", "f32le", "mulaw", "alaw"]  # FFmpeg's names

_WIDTHS = {"u8": 1, "s16le": 2, "s24le": 3, "s32le": 4, "f32le": 4, "mulaw": 1, "alaw": 1}
_WAV_ENCODINGS: dict[tuple[int, int], Encoding] = {  # by tag and bits
    (1, 8): "u8", (1, 16): "s16le", (1, 24): "s24le", (1, 32): "s32le",
    (3, 32): "f32le", (6, 8): "alaw", (7, 8): "mulaw",
}  # fmt: skip


class PcmReader:
    def __init__(self, rate: int, encoding: Encoding = "s16le", channels: int = 1) -> None:
        import av

        require_count("The sample rate", rate, 384_000, least=4000)
        require_count("The number of channels", channels, 8)
        self._packet, self._channels, self._rest = av.Packet, channels, b""
        self._frame_bytes = _WIDTHS[encoding] * channels
        self.bytes_per_second = rate * self._frame_bytes
        self._codec = av.AudioCodecContext.create(f"pcm_{encoding}", "r")
        assert isinstance(self._codec, av.AudioCodecContext)
        self._codec.sample_rate, self._codec.layout = rate, f"{channels}c"
        self._decode = self._codec.decode
        self._resampler, self._mix = av.AudioResampler("flt", None, SAMPLE_RATE), Downmix(channels)

    def __call__(self, data: bytes) -> Floats:
        data = self._rest + data
        whole = len(data) - len(data) % self._frame_bytes
        frames, self._rest = self._decode(self._packet(data[:whole])) if whole else [], data[whole:]
        parts = [x.to_ndarray()[0] for frame in frames for x in self._resampler.resample(frame)]
        samples = finite(np.concatenate([np.empty(0, np.float32), *parts]))
        if self._channels > 1 and len(samples):
            return self._mix(samples.reshape(-1, self._channels))
        return samples


def read_wav_header(pipe: BinaryIO) -> PcmReader:
    """Leaves the pipe at the first sample. It ignores the length, which a recorder cannot know."""
    pipe.read(12)
    with suppress(KeyError, struct.error):
        chunks: dict[bytes, bytes] = {}
        for name, size in iter(lambda: struct.unpack("<4sI", pipe.read(8)), None):
            if name == b"data" or size > 1 << 20 or len(chunks) > 16:
                break
            chunks[name] = pipe.read(size + size % 2)
        kind, channels, rate, bits = struct.unpack_from("<2HI6xH", form := chunks[b"fmt "])
        if kind == 0xFFFE:  # the true one is in an extension
            (kind,) = struct.unpack_from("<H", form, 24)
        if name == b"data":
            return PcmReader(rate, _WAV_ENCODINGS[kind, bits], channels)
    raise AudioError("The WAV header does not describe plain PCM. For a file, use `stapes -`.")
