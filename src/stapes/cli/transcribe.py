"""`stapes transcribe`."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import stapes
from stapes.cli.common import (
    BeamOption,
    LanguageOption,
    ModelOption,
    QuantOption,
    ThreadsOption,
    printable,
    report,
)
from stapes.errors import AudioError, OptionError, first_line
from stapes.models.catalogue import DEFAULT_MODEL
from stapes.transcription.results import Transcript
from stapes.transcription.subtitles import to_srt, to_vtt


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    SRT = "srt"
    VTT = "vtt"


_SUBTITLES = {Format.SRT: to_srt, Format.VTT: to_vtt}
_SUFFIXES = {".json": Format.JSON, ".jsonl": Format.JSON, ".srt": Format.SRT, ".vtt": Format.VTT}


def transcribe(
    audio: Annotated[
        list[str], typer.Argument(help="Audio or video files, or - for standard input.")
    ],
    model: ModelOption = DEFAULT_MODEL,
    quant: QuantOption = None,
    language: LanguageOption = None,
    translate: Annotated[bool, typer.Option("--translate", help="Write English.")] = False,
    beam_size: BeamOption = None,
    segment_timestamps: Annotated[
        bool,
        typer.Option(
            "--segment-timestamps", help="Split even short recordings into timed phrases."
        ),
    ] = False,
    format: Annotated[
        Format | None, typer.Option(help="By default from the suffix of --output, or else text.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write to this file.")
    ] = None,
    threads: ThreadsOption = None,
    backend: Annotated[str, typer.Option(help="auto, cpu, or reference (NumPy).")] = "auto",
) -> None:
    """Turn recordings into text. A bad one does not stop the others, but the status is then 1."""
    format = format or _SUFFIXES.get(output.suffix.lower() if output else "", Format.TEXT)
    if format in _SUBTITLES and len(audio) > 1:
        raise OptionError(f"One {format} file holds one recording. Run stapes once for each.")
    if output:
        _check_output(output, [*audio, model])
    loaded = stapes.load(model, quant, backend, threads)
    failed = False
    with _writer(output) as write:
        for name in audio:
            try:
                transcript = loaded.transcribe(
                    sys.stdin.buffer if name == "-" else name,
                    language,
                    beam_size=beam_size,
                    translate=translate,
                    segment_timestamps=segment_timestamps or format in _SUBTITLES,
                )
            except AudioError as error:
                failed = True
                report(str(error))
                if format == Format.JSON:
                    write(_json_line({"file": name, "error": str(error)}))
            else:
                write(_render(name, transcript, format, labelled=len(audio) > 1))
    if failed:
        raise typer.Exit(1)


def _render(name: str, transcript: Transcript, format: Format, labelled: bool) -> str:
    if format in _SUBTITLES:
        return _SUBTITLES[format](transcript.segments)
    if format == Format.TEXT:
        return f"{printable(name)}: {transcript.text}\n" if labelled else f"{transcript.text}\n"
    return _json_line(
        {
            "file": name,
            "text": transcript.text,
            "language": transcript.language,
            "duration": transcript.duration,
            "segments": [segment.to_dict() for segment in transcript.segments],
            "ttft_ms": round(transcript.ttft_ms, 1),
            "decode_tps": round(transcript.decode_tps, 1),
        }
    )


def _json_line(record: dict[str, object]) -> str:
    return json.dumps(record, ensure_ascii=False) + "\n"


def _check_output(output: Path, inputs: list[str]) -> None:
    """Refuse before the work, not after it."""
    if os.path.isdir(output) or not os.path.isdir(output.parent):
        raise OptionError(f"Cannot write {output}: give a file in a folder that exists.")
    for name in filter(os.path.isfile, inputs):
        if os.path.isfile(output) and output.samefile(name):
            raise OptionError(f"Writing {output} would destroy an input. Choose another name.")


@contextmanager
def _writer(output: Path | None) -> Iterator[Callable[[str], None]]:
    """Writes each result at once. A file is not touched until there is something to put in it."""
    stream = None if output else sys.stdout

    def write(text: str) -> None:
        nonlocal stream
        if output and not stream:
            stream = opened.enter_context(
                output.open("w", encoding="utf-8", errors="backslashreplace")
            )
        print(text, end="", file=stream, flush=True)

    try:
        with ExitStack() as opened:
            yield write
    except BrokenPipeError:
        raise  # the reader has had enough, and Typer exits quietly
    except OSError as error:
        raise OptionError(
            f"Cannot write {output or 'the output'}: {first_line(error)}. "
            "Check the folder and its free space."
        ) from error
