"""Recordings made in memory."""

import io
import wave

import av
import numpy as np

from stapes.audio.source import read_all
from support import needs

SPEECH = read_all(needs.SAMPLE)


def tone(rate, seconds=2.5, hertz=440):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(rate * seconds)) / rate)


def silence(seconds):
    return np.zeros(round(16000 * seconds), np.float32)


def wav(samples, rate=16000, channels=1):
    """Samples of one dimension are put on each of the channels."""
    data, frames = io.BytesIO(), np.rint(samples * 32767).astype("<i2")
    frames = frames if frames.ndim > 1 else frames[:, None].repeat(channels, 1)
    with wave.open(data, "wb") as file:
        file.setparams((frames.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(frames.tobytes())
    return data.getvalue()


def encoded(tracks, container_format, codec, rate=16000):
    """One track, or a row of samples for each."""
    data, tracks = io.BytesIO(), np.atleast_2d(tracks).astype(np.float32)
    # FFmpeg resumes a damaged Matroska file at the next cluster. docs/recordings.md says so.
    options = {"cluster_time_limit": "1000"} if container_format == "matroska" else {}
    with av.open(data, "w", container_format, options) as container:
        streams = [container.add_stream(codec, rate, layout="mono") for _ in tracks]
        for stream, samples in zip(streams, tracks, strict=True):
            if container_format == "adts":
                # With no clock, a loss is timed by its bytes. Left to choose, some of FFmpeg's
                # versions raise their bit rate by half over the first seconds of a tone.
                stream.codec_context.bit_rate = 2 * rate
            frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
            frame.sample_rate, frame.pts = rate, 0
            container.mux([*stream.encode(frame), *stream.encode(None)])
    return data.getvalue()


def pitch(samples, second):
    """The strongest frequency in one second of a recording."""
    return np.abs(np.fft.rfft(samples[round(16000 * second) :][:16000], 16000)).argmax()


class Pipe(io.BytesIO):
    def seekable(self):
        return False
