"""The `stapes` command. Results go to standard output; progress and notes to standard error.

Only the command that runs is imported, and it imports what it needs when it does, since start-up is
part of the speed.
"""

from __future__ import annotations

import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from itertools import takewhile
from typing import Annotated, NoReturn

import typer

import stapes
from stapes.cli.common import NoteHandler, report

# Where each is in this package.
_COMMANDS = {
    "transcribe": "transcribe.transcribe",
    "call": "call.call",
    "listen": "listen.listen",
    "playground": "listen.listen",
    "serve": "serve.serve",
    "batch": "batch.batch",
    "embed": "embed.embed",
    "models": "models.models",
    "download": "models.download",
    "convert": "models.convert",
    "quantize": "models.quantize",
    "export": "export.export",
    "validate": "validate.validate",
    "eval": "evaluate.evaluate",
    "compare": "compare.compare",
    "bench": "bench.bench",
}


def _show_version(asked: bool) -> None:
    if asked:
        print(f"stapes {stapes.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """On-device speech to text and tool calls.

    `stapes AUDIO...` is short for `stapes transcribe`, and `stapes --tools FILE` for `stapes call`.
    """


def _with_command(arguments: list[str]) -> list[str]:
    if arguments[:2] in (["whistle", "playground"], ["whistle", "compare"]):  # as Cactus has them
        named = any(x.startswith("--weights") for x in arguments)
        return [*arguments[1:], *["-m", "whistle"] * (arguments[1] == "playground" and not named)]
    if not arguments or arguments[0] in {"-h", "--help", "--version", *_COMMANDS} - {"transcribe"}:
        return arguments
    rest = arguments[arguments[0] == "transcribe" :]
    flags = {x.partition("=")[0] for x in takewhile("--".__ne__, rest)}
    return ["call" if flags & {"--tools", "--prompt"} else "transcribe", *rest]


def _app(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        callback=_root,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in _COMMANDS.keys() & arguments[:1] or _COMMANDS:
        module, function = _COMMANDS[name].split(".")
        app.command(name, hidden=name == "playground")(
            getattr(import_module(f"stapes.cli.{module}"), function)
        )
    return app


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    owns_process = arguments is None
    arguments = _with_command(list(sys.argv[1:] if arguments is None else arguments))
    if owns_process and arguments[:1] == ["transcribe"]:
        gc.disable()  # until the model has loaded, since all that is made before then is kept
        atexit.register(gc.freeze)  # nor is collecting worth its time on the way out
    # The engine has its own threads. NumPy's would only spin beside them while it starts.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    log = logging.getLogger("stapes")
    log.handlers, log.propagate = [NoteHandler()], False
    log.setLevel(logging.INFO)
    try:
        _app(arguments)(arguments, prog_name="stapes")
    except stapes.StapesError as error:
        report(str(error))
    except MemoryError:
        report("Out of memory. Close other programs or use a smaller model.")
    sys.exit(1)
