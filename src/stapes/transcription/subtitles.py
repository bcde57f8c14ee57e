"""Segments as SubRip and WebVTT, one cue each."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable

from stapes.transcription.results import Segment

_WORD_JOINER = "\u2060"


def to_srt(segments: Iterable[Segment]) -> str:
    # SubRip has no escapes. An invisible character keeps players from seeing a tag or a time line.
    return "".join(
        f"{number}\n{_span(segment, ',')}\n"
        f"{re.sub(_SRT_MARKUP, _WORD_JOINER, _one_line(segment))}\n\n"
        for number, segment in enumerate(segments, 1)
    )


_SRT_MARKUP = re.compile(r"(?<=[<{\\])|(?<=--)(?=>)")


def to_vtt(segments: Iterable[Segment]) -> str:
    cues = (f"{_span(s, '.')}\n{html.escape(_one_line(s), quote=False)}\n\n" for s in segments)
    return "WEBVTT\n\n" + "".join(cues)


def _one_line(segment: Segment) -> str:
    return " ".join(segment.text.split())


def _span(segment: Segment, decimal_mark: str) -> str:
    def clock(seconds: float) -> str:
        minutes, ms = divmod(round(seconds * 1000), 60_000)
        return f"{minutes // 60:02}:{minutes % 60:02}:{ms // 1000:02}{decimal_mark}{ms % 1000:03}"

    return f"{clock(segment.start)} --> {clock(segment.end)}"
