"""`stapes validate`, which checks the fast kernels against the NumPy reference."""

from __future__ import annotations

import logging
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stapes.cli.common import (
    BackendOption,
    DeviceOption,
    ModelOption,
    QuantOption,
    SampleArgument,
    ThreadsOption,
    with_device,
)
from stapes.cli.flags import option_flags
from stapes.cli.output import say
from stapes.cli.recordings import open_recording
from stapes.errors import OptionError
from stapes.options import Options
from stapes.registry.catalogue import DEFAULT_MODEL
from stapes.text.writers import printable

if TYPE_CHECKING:
    from stapes.evaluate.tolerances import Row

log = logging.getLogger("stapes")


@option_flags(["att_context_right"])
def validate(
    audio: SampleArgument = None,
    model: ModelOption = DEFAULT_MODEL,
    quant: QuantOption = None,
    dumps: Annotated[
        Path | None, typer.Option(help="Compare with transcribe.cpp's dumps of this recording.")
    ] = None,
    tolerances: Annotated[
        Path | None, typer.Option(help="JSON of max_abs and mean_abs for each tensor.")
    ] = None,
    threads: ThreadsOption = None,
    backend: BackendOption = "auto",
    device: DeviceOption = None,
    *,
    options: Options,
) -> None:
    """Check the fast path against NumPy, stage by stage. The status is 1 on a miss."""
    from stapes.audio import SAMPLE_RATE
    from stapes.audio.source import AudioBuffer, read_blocks
    from stapes.engine.auto import AutoExecutor
    from stapes.engine.backends import create_executor
    from stapes.evaluate.bench import SAMPLE
    from stapes.evaluate.dumps import DUMPS_LIMIT, against_dumps
    from stapes.evaluate.tolerances import Limit, Tolerances
    from stapes.evaluate.validate import MAX_SECONDS, against_reference, default_limit
    from stapes.registry.loading import load_file
    from stapes.registry.store import fetch

    limits = Tolerances.read(tolerances) if tolerances else None
    most = MAX_SECONDS * SAMPLE_RATE
    with open_recording(audio or str(SAMPLE)) as source:
        samples = AudioBuffer(read_blocks(source)).peek(most + 1)
    if dumps and (not audio or len(samples) > most):
        raise OptionError(f"Give the recording that made the dumps, of up to {MAX_SECONDS} s.")
    if len(samples) > most:
        log.info("Checking the first %d s.", MAX_SECONDS)
    path, executor = fetch(model, quant), create_executor(with_device(backend, device), threads)
    if isinstance(executor, AutoExecutor):
        executor = load_file(
            path, executor, quant
        ).network.executor  # the one that a run would take
    if dumps:
        comparison = against_dumps(path, executor, samples, dumps)
    else:
        lookahead = options.att_context_right
        comparison = against_reference(path, quant, executor, samples[:most], lookahead)
    relative = max(default_limit(path, quant), DUMPS_LIMIT if dumps else 0)
    rows = (limits or Tolerances({}, Limit(relative=relative))).check(comparison.pairs)

    say("\n".join(_table(rows)) + "\n")
    for side, text in comparison.texts.items():
        say(f"{side + ':':<12}{printable(text)}")
    say(f"{sum(row.passed for row in rows)} of {len(rows)} tensors are within tolerance.")
    if not all(row.passed for row in rows):
        raise typer.Exit(1)


def _table(rows: list[Row]) -> list[str]:
    """A stream's hundreds of dumps get a line for each kind, which shows the worst of them."""
    from stapes.evaluate.tolerances import kind

    worst: dict[str, Row] = {}
    for row in rows:
        rivals = (row, worst.get(kind(row.name), row))
        worst[kind(row.name)] = max(rivals, key=lambda r: (not r.passed, r.error.max_abs))
    line = "{:<34}{:>10}{:>10}{:>10}  {:<36}{}".format
    lines = [line("Tensor", "max_abs", "mean_abs", "relative", "Limit", "").rstrip()]
    for row in worst.values():
        errors = ("" if row.problem else f"{x:.2e}" for x in vars(row.error).values())
        limit = ", ".join(f"{name} {x:.3g}" for name, x in vars(row.limit).items() if x < inf)
        verdict = "ok" if row.passed else f"MISS {row.problem}".rstrip()
        lines.append(line(printable(row.name), *errors, limit, verdict))
    return lines
