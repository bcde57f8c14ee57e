"""Audio that keeps arriving, from a microphone or a pipe, while its reader is busy."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from stapes.audio import SAMPLE_RATE
from stapes.audio.pcm import PcmReader, read_wav_header
from stapes.audio.source import Audio, read_blocks
from stapes.engine.storage import Floats
from stapes.errors import AudioError, first_line, require_extra

log = logging.getLogger("stapes")

_CONTAINERS = (b"OggS", b"fLaC", b"ID3", b"\x1aE\xdf\xa3")
_MOST_WAITING_SECONDS = 60  # of a source that can be made to wait


class Feed:
    """Samples between the thread that gets them and the one that transcribes."""

    def __init__(self) -> None:
        self._parts: list[Floats] = []
        self._changed, self._samples, self._ended = threading.Condition(), 0, False
        self._error: Exception | None = None
        self.level = 0.0  # the root mean square of the latest samples

    @property
    def waiting_seconds(self) -> float:
        return self._samples / SAMPLE_RATE

    def put(self, samples: Floats) -> None:
        with self._changed:
            if len(samples) and not self._ended:
                self.level = float(samples.std())
                self._parts.append(samples)
                self._samples += len(samples)
                self._changed.notify_all()

    def end(self, error: Exception | None = None) -> None:
        """What has been put can still be taken."""
        with self._changed:
            self._ended, self._error = True, self._error if self._ended else error
            self._changed.notify_all()

    def take(self, most: int, timeout: float) -> Floats | None:
        """Up to this many of the samples that wait, or None after the last."""
        with self._changed:
            self._changed.wait_for(lambda: self._samples or self._ended, timeout)
            if self._ended and not self._samples:
                if self._error:
                    raise self._error
                return None
            taken, rest = np.split(np.concatenate([np.empty(0, np.float32), *self._parts]), [most])
            self._parts, self._samples = [rest], len(rest)
            self._changed.notify_all()
            return taken

    def draw_from(self, blocks: Iterator[Floats]) -> None:
        def draw() -> None:
            try:
                for block in blocks:
                    self.put(block)
                    with self._changed:
                        self._changed.wait_for(
                            lambda: self._ended or self.waiting_seconds < _MOST_WAITING_SECONDS
                        )
                    if self._ended:
                        break
            except Exception as error:
                self.end(error)
            self.end()

        threading.Thread(target=draw, daemon=True).start()


def from_recording(feed: Feed, audio: Audio) -> None:
    feed.draw_from(read_blocks(audio))


def from_pipe(feed: Feed, descriptor: int, reader: PcmReader) -> None:
    """Raw PCM, or WAV, which most recorders write by default. FFmpeg would hold seconds back."""

    def blocks() -> Iterator[Floats]:
        try:
            with open(descriptor, "rb", closefd=False) as pipe:
                if (start := pipe.peek(4)).startswith(_CONTAINERS):
                    raise AudioError("Standard input is not PCM. For a file, use `stapes -`.")
                convert = read_wav_header(pipe) if start.startswith(b"RIFF") else reader
                while data := pipe.read1():
                    yield convert(data)
        except OSError as error:
            raise AudioError(f"Cannot read standard input: {first_line(error)}.") from error

    feed.draw_from(blocks())


def _sounddevice() -> Any:
    require_extra("listen", "sounddevice")
    try:
        import sounddevice
    except OSError as error:
        raise AudioError(
            f"Cannot use a microphone: {first_line(error)}. Install PortAudio (libportaudio2)."
        ) from error
    return sounddevice


def microphones() -> list[tuple[int, str, bool]]:
    """The number and name of each, and whether it is the default."""
    library = _sounddevice()
    inputs = (x for x in library.query_devices() if x["max_input_channels"])
    return [(x["index"], x["name"], x["index"] == library.default.device[0]) for x in inputs]


@contextmanager
def from_microphone(feed: Feed, device: str | None) -> Iterator[str]:
    """Records at the device's own rate, from now on. `device` is a number or part of a name."""
    library, chosen = _sounddevice(), int(device) if device and device.isdecimal() else device

    def arrived(data: Any, frames: int, time: object, status: Any) -> None:
        if status.input_overflow:
            log.warning("The microphone lost some audio, since the machine was too busy.")
        feed.put(reader(bytes(data)))

    def stopped() -> None:
        feed.end(AudioError("The microphone has stopped. Check that it is still plugged in."))

    try:
        about = library.query_devices(chosen, "input")
        rate, channels = round(about["default_samplerate"]), min(about["max_input_channels"], 2)
        reader = PcmReader(rate, "f32le", channels)
        stream = library.RawInputStream(
            rate,
            rate // 25,
            chosen,
            channels,
            "float32",
            "high",
            callback=arrived,
            finished_callback=stopped,
        )
        stream.start()
    except (library.PortAudioError, OverflowError, ValueError) as error:
        raise AudioError(
            f"Cannot open the microphone: {first_line(error)}. See `stapes listen --list-devices`."
        ) from error
    try:
        yield about["name"]
    finally:
        feed.end()
        stream.close()
