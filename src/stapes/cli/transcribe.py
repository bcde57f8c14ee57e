"""`stapes transcribe`."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import stapes
from stapes.audio import SAMPLE_RATE
from stapes.cli.common import (
    BeamOption,
    FeedOption,
    LanguageOption,
    LookaheadOption,
    ModelOption,
    QuantOption,
    ThreadsOption,
    read_lines,
    report,
)
from stapes.cli.output import (
    SUBTITLES,
    SUFFIXES,
    BatchRenderer,
    Format,
    Renderer,
    Timestamps,
    check_output,
    writer,
)
from stapes.errors import AudioError, OptionError, require_count
from stapes.models.catalogue import DEFAULT_MODEL

if TYPE_CHECKING:
    from stapes.audio.source import Audio

MAX_FEED_MS = 600_000

_PEER = "As in transcribe.cpp"


def transcribe(
    audio: Annotated[
        list[str] | None, typer.Argument(help="Audio or video files, or - for standard input.")
    ] = None,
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
    word_timestamps: Annotated[
        bool,
        typer.Option(
            "--word-timestamps", "--audio-word-timestamps", help="Give each word's times."
        ),
    ] = False,
    keywords: Annotated[
        list[str] | None, typer.Option(help="Words and phrases to favour, separated by commas.")
    ] = None,
    keywords_file: Annotated[
        Path | None,
        typer.Option("--keywords-file", "--audio-keywords", help="The same, one on each line."),
    ] = None,
    depth: Annotated[
        int | None,
        typer.Option("--depth", "--audio-depth", help="Whistle's decoder layers, 2 to 8."),
    ] = None,
    stream_chunk_ms: FeedOption = None,
    stream_att_right: LookaheadOption = None,
    format: Annotated[
        Format | None, typer.Option(help="By default from the suffix of --output, or else text.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write to this file.")
    ] = None,
    threads: ThreadsOption = None,
    backend: Annotated[str, typer.Option(help="auto, cpu, or reference (NumPy).")] = "auto",
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no notes.")] = False,
    needle_audio: Annotated[
        list[str] | None,
        typer.Option("--audio", help="A recording, as in Cactus's engine. Prints JSON by default."),
    ] = None,
    batch: Annotated[
        Path | None, typer.Option(help="A file with one path a line.", rich_help_panel=_PEER)
    ] = None,
    batch_jsonl: Annotated[
        bool, typer.Option("--batch-jsonl", help="Write its JSON lines.", rich_help_panel=_PEER)
    ] = False,
    timestamps: Annotated[
        Timestamps, typer.Option(help="The finest times to show.", rich_help_panel=_PEER)
    ] = Timestamps.AUTO,
    # transcribe.cpp's drivers may pass these two. Neither would change a result.
    batch_size: Annotated[int, typer.Option(hidden=True)] = 0,
    kv_type: Annotated[Literal["auto", "f32", "f16"], typer.Option(hidden=True)] = "auto",
) -> None:
    """Turn recordings into text. A bad one does not stop the others, but the status is then 1."""
    names = [*(audio or []), *(needle_audio or []), *(read_lines(batch) if batch else [])]
    if not names and not batch:
        raise OptionError("There is nothing to transcribe. Name a recording, or see --help.")
    if quiet:
        logging.getLogger("stapes").setLevel(logging.WARNING)
    if word_timestamps and timestamps != Timestamps.TOKEN:
        timestamps = Timestamps.WORD
    if stream_chunk_ms:
        require_count("--stream-chunk-ms", stream_chunk_ms, MAX_FEED_MS)
        if translate or beam_size not in (None, 1):
            raise OptionError("A stream offers neither --translate nor --beam-size. Leave it out.")
    favoured = [word for listed in keywords or [] for word in listed.split(",")]
    favoured += read_lines(keywords_file) if keywords_file else []
    usual = Format.JSON if needle_audio else Format.TEXT
    format = format or SUFFIXES.get(output.suffix.lower() if output else "", usual)
    if format in SUBTITLES and len(names) > 1:
        raise OptionError(f"One {format} file holds one recording. Run stapes once for each.")
    if output:
        check_output(output, [*names, model, str(batch), str(keywords_file)])
    labelled = len(names) > 1 or batch is not None
    show = (BatchRenderer if batch_jsonl else Renderer)(format, timestamps, labelled)
    as_it_comes = bool(stream_chunk_ms) and show.is_bare_text and not batch_jsonl

    began = perf_counter()
    loaded = stapes.load(model, quant, backend, threads, depth)
    header = show.header(1000 * (perf_counter() - began))

    def run(source: Audio, write: Callable[[str], None]) -> stapes.Transcript:
        if stream_chunk_ms:
            stream = loaded.stream(stream_att_right, language, favoured)
            return _feed(stream, source, stream_chunk_ms, write if as_it_comes else None)
        return loaded.transcribe(
            source,
            language,
            favoured,
            word_timestamps=timestamps in (Timestamps.WORD, Timestamps.TOKEN),
            beam_size=beam_size,
            translate=translate,
            segment_timestamps=segment_timestamps
            or timestamps == Timestamps.SEGMENT
            or format in SUBTITLES,
            att_context_right=stream_att_right,
        )

    failed = False
    with writer(output) as write:
        for name in names:
            try:
                transcript = run(sys.stdin.buffer if name == "-" else name, write)
                text = "\n" if as_it_comes else show.result(name, transcript)
            except AudioError as error:
                report(str(error))
                failed, text = True, show.failure(name, str(error))
                if not text:
                    continue
            write(header + text)
            header = ""
        if header:
            write(header)
    if failed:
        raise typer.Exit(1)


def _feed(
    stream: stapes.Stream, audio: Audio, feed_ms: int, show: Callable[[str], None] | None
) -> stapes.Transcript:
    from stapes.audio.source import Tape, read_blocks

    shown = 0
    with closing(read_blocks(audio)) as blocks:
        for samples, _ in Tape(blocks).pieces(feed_ms * SAMPLE_RATE // 1000):
            if (text := stream.feed(samples).text) and show:
                show(text)
                shown += len(text)
    transcript = stream.finish()
    if show:
        show(transcript.text[shown:])
    return transcript
