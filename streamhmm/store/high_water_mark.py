"""A side file that knows how far the journal had come.

SQLite takes a damaged write-ahead log for one that ends there, and would go on without a word.
This file is written after each entry is durable and never synced, so in its own folder it can
only be behind. In a copy of a running store it may be ahead, for having been copied last.
"""

import os
import struct
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

_FIELDS = struct.Struct(">QQ")  # the last entry's number, and the inode that this file had


class MarkedEntry(NamedTuple):
    last_entry: int = 0
    is_copy: bool = False


def read_mark(path: Path) -> MarkedEntry:
    """One that is missing, or that a power cut has garbled, knows of no entry."""
    with suppress(FileNotFoundError):
        data = path.read_bytes()
        if data == _sealed(fields := data[: _FIELDS.size]) and len(fields) == _FIELDS.size:
            last_entry, inode = _FIELDS.unpack(fields)
            return MarkedEntry(last_entry, inode != path.stat().st_ino)
    return MarkedEntry()


class HighWaterMark:
    def __init__(self, path: Path, last_entry: int) -> None:
        """Take back what the file says past `last_entry`, as in a copy or beside a new store."""
        # No further than it had come, since a kill can leave a later entry that is not synced.
        last_entry = min(last_entry, read_mark(path).last_entry)
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
        os.fsync(self._descriptor)
        self._inode = os.fstat(self._descriptor).st_ino
        self.write(last_entry)

    def write(self, last_entry: int) -> None:
        with suppress(OSError):
            os.pwrite(self._descriptor, _sealed(_FIELDS.pack(last_entry, self._inode)), 0)

    def close(self) -> None:
        os.close(self._descriptor)


def _sealed(fields: bytes) -> bytes:
    return fields + crc32(fields).to_bytes(4)
