"""Reading the lists that users write, and writing files so that nobody sees half of one."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stapes.errors import OptionError, first_line

MAX_LIST_BYTES = 256 << 20

_MOST_NAME_BYTES = 230  # of the 255 that file systems allow
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def numbered_lines(path: Path) -> list[tuple[int, str]]:
    """The lines of a UTF-8 file that hold anything, without the space around them."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_LIST_BYTES + 1)
        if len(data) > MAX_LIST_BYTES:
            raise ValueError(f"it is over the limit of {MAX_LIST_BYTES >> 20} MiB")
        # Files that were joined end to end have a byte-order mark at each seam.
        lines = [line.decode("utf-8-sig", "surrogateescape").strip() for line in data.splitlines()]
        for number, line in enumerate(lines, 1):
            if _NOT_TEXT.search(line):
                raise ValueError(f"line {number} is not UTF-8 text")
    except (OSError, ValueError) as error:
        raise OptionError(
            f"Cannot read {path}: {first_line(error)}. Give UTF-8 text with one entry a line."
        ) from error
    return [(number, line) for number, line in enumerate(lines, 1) if line]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` if the block ends well."""
    if path.exists() and not path.is_file():
        yield path  # a device or a pipe must be written to, not replaced
        return
    path = path.resolve()
    partial = partial_path(path)
    try:
        yield partial
        _flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def partial_path(path: Path) -> Path:
    """A new name beside `path`, which is not too long even if that one nearly is."""
    start = os.fsencode(path.name)[:_MOST_NAME_BYTES].decode(errors="ignore")
    return path.with_name(f"{start}.{os.urandom(4).hex()}.partial")


def _flush(path: Path) -> None:
    """The file may be read-only, and must stay so: a hard link shares its source's rights."""
    needs_writing = sys.platform == "win32"  # which flushes no other file
    if not needs_writing or os.access(path, os.W_OK):
        with path.open("rb+" if needs_writing else "rb") as file:
            os.fsync(file.fileno())


def link_or_copy(source: Path, path: Path) -> None:
    """Give a file a second name, which takes no more space if both are on one file system."""
    with replacing(path) as partial:
        try:
            partial.hardlink_to(source.resolve())
        except OSError:
            shutil.copyfile(source, partial)
