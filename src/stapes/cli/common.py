"""Options that several commands take, and the way errors are shown."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from stapes.errors import OptionError, first_line

MODEL_HELP = "A name from `stapes models`, a model file, a Whisper folder or a hub repository."
PRESET_NAMES = "F32, F16, Q8_0, Q6_K, Q5_K_M or Q4_K_M"

ModelOption = Annotated[str, typer.Option("--model", "-m", help=MODEL_HELP)]
QuantOption = Annotated[
    str | None,
    typer.Option(help=f"{PRESET_NAMES}. By default Q8_0, or a GGUF file as it is."),
]
LanguageOption = Annotated[
    str | None,
    typer.Option(
        "--language",
        "-l",
        "--audio-language",
        help="A code such as en, or a few to detect among, such as de,fr.",
    ),
]
BeamOption = Annotated[
    int | None,
    typer.Option(help="Beams to search. By default 5 for Whistle or with keywords, else 1."),
]
ThreadsOption = Annotated[int | None, typer.Option(help="By default one for each usable CPU.")]
FeedOption = Annotated[
    int | None, typer.Option(help="Stream the recording, in feeds of this many milliseconds.")
]
LookaheadOption = Annotated[
    int | None, typer.Option(help="The 80 ms frames that Nemotron hears ahead: 0, 1, 6 or 13.")
]
SampleArgument = Annotated[str | None, typer.Argument(help="By default, a built-in sample.")]

MAX_LIST_BYTES = 256 << 20


def read_lines(path: Path) -> list[str]:
    """The lines of a UTF-8 file that hold anything, without the space around them."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_LIST_BYTES + 1)
        if len(data) > MAX_LIST_BYTES:
            raise ValueError(f"it is over the limit of {MAX_LIST_BYTES >> 20} MiB")
        if b"\0" in data:
            raise ValueError("it holds zero bytes, as UTF-16 and binary files do")
        lines = data.decode("utf-8-sig").splitlines()
    except (OSError, ValueError) as error:
        raise OptionError(
            f"Cannot read {path}: {first_line(error)}. Give UTF-8 text with one entry a line."
        ) from error
    return [entry for line in lines if (entry := line.strip())]


def printable(text: str) -> str:
    """Names and model files can hold anything. Keep it to one line that cannot steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def report(message: str) -> None:
    print(f"stapes: {printable(message)}", file=sys.stderr)
