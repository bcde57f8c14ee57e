"""Options that several commands take, and the way errors are shown."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

MODEL_HELP = "A name from `stapes models`, a GGUF file, a Whisper folder or a hub repository."
PRESET_NAMES = "F32, F16, Q8_0, Q6_K, Q5_K_M or Q4_K_M"

ModelOption = Annotated[str, typer.Option("--model", "-m", help=MODEL_HELP)]
QuantOption = Annotated[
    str | None,
    typer.Option(help=f"{PRESET_NAMES}. By default Q8_0, or a GGUF file as it is."),
]
LanguageOption = Annotated[
    str | None,
    typer.Option(
        "--language", "-l", help="A code such as en, or a few to detect among, such as de,fr."
    ),
]
BeamOption = Annotated[int | None, typer.Option(help="Beams to search. By default 1: greedy.")]
ThreadsOption = Annotated[int | None, typer.Option(help="By default one for each usable CPU.")]


def printable(text: str) -> str:
    """Names and model files can hold anything. Keep it to one line that cannot steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def report(message: str) -> None:
    print(f"stapes: {printable(message)}", file=sys.stderr)
