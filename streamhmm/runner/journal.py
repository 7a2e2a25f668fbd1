"""What makes an engine durable: a checkpoint, and a journal of its turns since then."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import msgspec

from streamhmm.engine.engine import Head
from streamhmm.engine.stream_table import Archive, Record
from streamhmm.errors import InputError
from streamhmm.ingest.present import Turn
from streamhmm.protocol.messages import Outgoing

FORMAT_VERSION = 2


class Entry(msgspec.Struct, omit_defaults=True):
    turns: list[Turn]
    note: Any = None  # the transport's
    # The broker has every result before this one: the entry that gave it, and which of those it
    # is. Entries count from 1 after a checkpoint, whose own results are those of entry 0.
    unconfirmed_from: tuple[int, int] = (0, 0)


class Checkpoint(msgspec.Struct):
    engine: Head
    transport: bytes
    unconfirmed: list[Outgoing]
    is_upgraded: bool = False  # so its streams have yet to publish what is new in this release


class Journal(Archive, ABC):
    # A checkpoint is due when a replay would take this much processor time, or this much reading.
    replay_seconds: ClassVar[float]
    replay_bytes: ClassVar[int]
    entry_overhead: ClassVar[int]  # in bytes

    @abstractmethod
    async def read(self) -> list[bytes]:
        """The checkpoint and the entries after it, in today's format, or nothing."""

    @abstractmethod
    async def append(self, entry: bytes) -> None:
        """Return once it is durable."""

    @abstractmethod
    async def replace(self, checkpoint: bytes, changes: Callable[[], Iterator[Record]]) -> int:
        """Save these and drop the entries, all or nothing. Return the size of any rewrite."""

    @abstractmethod
    def damaged(self, cause: str) -> InputError:
        """The error that says what to do."""
