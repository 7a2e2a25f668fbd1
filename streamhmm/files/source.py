"""Where a user's bytes come from: a file, a pipe, or `-` for standard input."""

import io
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import BinaryIO

from streamhmm.errors import InputError

OnProgress = Callable[[float], None]  # is told the share of the file that has been read

_GLIMPSE_BYTES = 4096


def source_name(path: Path | str) -> str:
    return "standard input" if str(path) == "-" else str(path)


@contextmanager
def open_source(path: Path | str) -> Iterator[BinaryIO]:
    if str(path) == "-":
        yield sys.stdin.buffer
        return
    try:
        piped = Path(path).is_fifo()
        stream = _open_pipe(Path(path)) if piped else Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    with nullcontext() if piped else stream:
        yield stream


@cache
def _open_pipe(path: Path) -> BinaryIO:
    # A pipe stays open, because its buffer holds whatever `glimpse` has seen.
    return path.open("rb")


def glimpse(path: Path | str) -> bytes:
    """The first bytes, which the next reader still gets."""
    with open_source(path) as stream:
        if isinstance(stream, io.BufferedReader):
            return stream.peek(_GLIMPSE_BYTES)
        head = stream.read(_GLIMPSE_BYTES)
        stream.seek(-len(head), io.SEEK_CUR)
        return head


@contextmanager
def rereadable(path: Path | str) -> Iterator[Path]:
    """A file with the source's bytes. A pipe is copied to disk, so that memory stays flat."""
    with open_source(path) as stream:
        if str(path) != "-" and stream.seekable():
            yield Path(path)
            return
        with tempfile.TemporaryDirectory(prefix="streamhmm-") as folder:
            copy = Path(folder, "table")
            with copy.open("wb") as target:
                shutil.copyfileobj(stream, target)
            yield copy
