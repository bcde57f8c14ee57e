"""Raw PCM that arrives in pieces of any size, as 16 kHz mono floats."""

from __future__ import annotations

from typing import Literal

import numpy as np

from stapes.audio import SAMPLE_RATE
from stapes.audio.downmix import Downmix
from stapes.audio.source import finite
from stapes.engine.storage import Floats
from stapes.errors import require_count

Encoding = Literal["u8", "s16le", "s24le", "s32le", "f32le", "mulaw", "alaw"]  # FFmpeg's names

_WIDTHS = {"u8": 1, "s16le": 2, "s24le": 3, "s32le": 4, "f32le": 4, "mulaw": 1, "alaw": 1}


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
