"""Decodes audio and video files with FFmpeg, through PyAV."""

from __future__ import annotations

import logging
from collections.abc import Generator, Iterator
from itertools import chain, groupby
from typing import Any, BinaryIO

import av
from av.container import InputContainer

from stapes.audio import SAMPLE_RATE
from stapes.engine.storage import Array
from stapes.errors import AudioError, first_line

log = logging.getLogger("stapes")

# FFmpeg gets an open file and no protocols, so a playlist inside a file can open nothing else.
_CONTAINER_OPTIONS = {"protocol_whitelist": "none"}


def decode(file: BinaryIO, name: str) -> Iterator[Array]:
    """Yield the first audio track as 16 kHz mono blocks of up to a second."""
    try:
        with (
            _Guarded(file) as guarded,
            av.open(
                guarded, "r", container_options=_CONTAINER_OPTIONS, metadata_errors="ignore"
            ) as container,
        ):
            if not container.streams.audio:
                raise AudioError(f"{name} has no audio track. Give a recording with sound.")
            # Files that were joined end to end can change their rate or their channels midway.
            for _, frames in groupby(_frames(container, name), _signal_format):
                resampler = av.AudioResampler(
                    "flt", "mono", SAMPLE_RATE, SAMPLE_RATE, options={"rematrix_maxval": "1"}
                )
                for frame in chain(frames, [None]):
                    for block in resampler.resample(frame):
                        yield block.to_ndarray()[0]
    except (av.FFmpegError, OSError, ValueError) as error:
        reason = "it is empty" if _is_empty(file) else first_line(error)
        raise AudioError(
            f"Cannot read {name} as audio: {reason}. Check that it is a complete recording."
        ) from error


class _Guarded:
    """A file whose failed read looks like its end to FFmpeg, and is raised again on leaving.

    PyAV would swallow a KeyboardInterrupt inside a read. `read` resumes a generator, since a
    function could be interrupted on entry, before its `try`.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._failures = file, list[BaseException]()
        reads = self._reads(file, self._failures)
        next(reads)
        self.read = reads.send

    @staticmethod
    def _reads(file: BinaryIO, failures: list[BaseException]) -> Generator[bytes, int, None]:
        data = b""
        try:
            while True:
                data = file.read((yield data))
        except GeneratorExit:
            return
        except BaseException as failure:
            failures.append(failure)
        while True:
            yield b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._failures:
            raise self._failures[0]


def _frames(container: InputContainer, name: str) -> Iterator[av.AudioFrame]:
    """Skips packets that do not decode, so that the words after some damage survive."""
    decoded, failures = 0, []
    for packet in container.demux(container.streams.audio[0]):
        try:
            frames = packet.decode()
        except av.FFmpegError as error:
            failures.append(first_line(error))
            continue
        decoded += len(frames)
        yield from frames
    if failures and not decoded:
        raise ValueError(failures[0])
    if failures:
        log.warning("%s is damaged: skipped %d of its audio packets.", name, len(failures))


def _signal_format(frame: av.AudioFrame) -> tuple[int, str, str]:
    return frame.sample_rate, frame.format.name, frame.layout.name


def _is_empty(file: BinaryIO) -> bool:
    try:
        return file.seek(0, 2) == 0
    except (AttributeError, OSError, ValueError):
        return False
