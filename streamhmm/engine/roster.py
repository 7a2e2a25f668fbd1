"""A decoder's streams: which exist, which are in memory, and which have changed."""

import heapq
import math
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple, Protocol

import msgspec

from streamhmm.engine.stream import Stream
from streamhmm.inference.bank import Bank

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Stream).decode


class Status(IntEnum):
    AWAKE = 0  # something is due without a message, so it stays in memory
    RESTING = 1
    ENDED = 2  # its place may go to a new stream


class Record(NamedTuple):
    decoder: str
    name: str
    status: Status
    data: bytes | None  # None deletes it


class Archive(Protocol):
    """The records of the last checkpoint."""

    def index(self, decoder: str) -> Iterable[tuple[str, int]]:
        """Each stream's name and status."""

    def load(self, decoder: str, name: str) -> bytes: ...


class Roster:
    def __init__(self, decoder: str, bank: Bank, archive: Archive | None) -> None:
        self._decoder, self._bank, self._archive = decoder, bank, archive
        self.live: dict[str, Stream] = {}
        self.archived: set[str] = set()
        self.ended: dict[str, bool] = {}  # false where it has begun again; the keys of the heap
        self._ended_heap: list[str] = []
        self.changed: dict[str, Stream | None] = {}

    def __len__(self) -> int:
        return len(self.live) + len(self.archived)

    def __contains__(self, name: str) -> bool:
        return name in self.live or name in self.archived

    def resume(self) -> None:
        """Learn what the archive has, and load only what is awake."""
        for name, status in list(self._archive.index(self._decoder)) if self._archive else ():
            self.archived.add(name)
            if status == Status.AWAKE:
                self.find(name)
            elif status == Status.ENDED:
                self._note_ended(name)

    def peek(self, name: str) -> Stream:
        """A stream to look at. An idle one is a copy from the archive, and stays out of memory."""
        if name in self.live:
            return self.live[name]
        assert self._archive is not None
        return _decode(self._archive.load(self._decoder, name))

    def find(self, name: str) -> Stream | None:
        if name in self.archived:
            stream = self.peek(name)
            assert stream.trellis is not None
            stream.slot, stream.alarm = self._bank.restore(stream.trellis), math.inf
            stream.trellis = None
            self.archived.remove(name)
            self.live[name] = stream
        return self.live.get(name)

    def everyone(self) -> list[Stream]:
        """All streams, brought into memory."""
        for name in sorted(self.archived):
            self.find(name)
        return list(self.live.values())

    def add(self, stream: Stream) -> None:
        self.live[stream.name] = self.changed[stream.name] = stream
        if stream.ended:
            self._note_ended(stream.name)

    def _note_ended(self, name: str) -> None:
        if name not in self.ended:
            heapq.heappush(self._ended_heap, name)
        self.ended[name] = True

    def pop_ended(self) -> Stream | None:
        """The first ended stream by name, an order that a restart does not change."""
        while self._ended_heap:
            if self.ended.pop(name := heapq.heappop(self._ended_heap)):
                return self.find(name)
        return None

    def forget(self, stream: Stream) -> None:
        self._unload(stream)
        self.changed[stream.name] = None

    def _unload(self, stream: Stream) -> None:
        del self.live[stream.name]
        self._bank.close(stream.slot)
        stream.alarm = math.inf

    def changes(self) -> Iterator[Record]:
        for name, stream in self.changed.items():
            if stream is None:
                yield Record(self._decoder, name, Status.ENDED, None)
            else:
                stream.trellis = self._bank.snapshot(stream.slot)
                data, stream.trellis = _encode(stream), None
                yield Record(self._decoder, name, _status(stream), data)

    def saved(self, idle_before: float) -> None:
        """The archive now has all changes, so idle streams can leave memory."""
        self.changed = {}
        idle = [
            s for s in self.live.values() if s.active < idle_before and _status(s) != Status.AWAKE
        ]
        for stream in idle:
            self._unload(stream)
            self.archived.add(stream.name)
        self._bank.compact()


def _status(stream: Stream) -> Status:
    if stream.untraced or (stream.clock is not None and stream.clock.is_running):
        return Status.AWAKE
    return Status.ENDED if stream.ended else Status.RESTING
