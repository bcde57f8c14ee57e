"""The `stapes` command. Results go to standard output; progress and notes to standard error.

Each command imports what it needs when it runs, since start-up is part of the speed.
"""

from __future__ import annotations

import io
import logging
import os
import sys
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Annotated, NoReturn

import typer

import stapes
from stapes.cli.batch import batch
from stapes.cli.bench import bench
from stapes.cli.call import call
from stapes.cli.common import NoteHandler, report
from stapes.cli.compare import compare
from stapes.cli.embed import embed
from stapes.cli.evaluate import evaluate
from stapes.cli.models import convert, download, models, quantize
from stapes.cli.transcribe import transcribe
from stapes.cli.validate import validate

_COMMANDS: dict[str, Callable[..., None]] = {
    "transcribe": transcribe,
    "call": call,
    "batch": batch,
    "embed": embed,
    "models": models,
    "download": download,
    "convert": convert,
    "quantize": quantize,
    "validate": validate,
    "eval": evaluate,
    "compare": compare,
    "bench": bench,
}

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _name, _command in _COMMANDS.items():
    app.command(_name)(_command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"stapes {stapes.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """On-device speech to text and tool calls.

    `stapes AUDIO...` is short for `stapes transcribe`, and `stapes --tools FILE` for `stapes call`.
    """


def _with_command(arguments: list[str]) -> list[str]:
    if not arguments or arguments[0] in {"-h", "--help", "--version", *_COMMANDS} - {"transcribe"}:
        return arguments
    rest = arguments[arguments[0] == "transcribe" :]
    flags = {x.partition("=")[0] for x in takewhile("--".__ne__, rest)}
    return ["call" if flags & {"--tools", "--prompt"} else "transcribe", *rest]


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = _with_command(list(sys.argv[1:] if arguments is None else arguments))
    # The engine has its own threads. NumPy's would only spin beside them while it starts.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    log = logging.getLogger("stapes")
    log.handlers, log.propagate = [NoteHandler()], False
    log.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="stapes")
    except stapes.StapesError as error:
        report(str(error))
    except MemoryError:
        report("Out of memory. Close other programs or use a smaller model.")
    sys.exit(1)
