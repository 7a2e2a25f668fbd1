"""A decoder's streams: which exist, which are in memory, and which have changed."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

import msgspec

from streamhmm.errors import InputError
from streamhmm.inference.saved import Trellis
from streamhmm.ingest.feed import Feeds
from streamhmm.ingest.saving import SavedFeed, restore_feed, save_feed
from streamhmm.outputs.base import Stream
from streamhmm.outputs.outputs import Outputs
from streamhmm.protocol.topics import MAX_NAME_LENGTH


class Activity(IntEnum):
    AWAKE = 0  # something is due without a message, so it stays in memory
    RESTING = 1
    SPARE = 2  # its place may go to a new stream


class Record(NamedTuple):
    decoder: str
    name: str
    activity: Activity
    data: bytes | None  # None deletes it


class Archive(Protocol):
    """The records of the last checkpoint."""

    def index(self, decoder: str) -> Iterable[tuple[str, int]]:
        """Each stream's name and activity."""

    def load(self, decoder: str, name: str) -> bytes: ...


class SavedStream(msgspec.Struct, omit_defaults=True, gc=False):
    """All that is stored of a stream. Nothing in it is by position, but for what names its own."""

    episode: int
    active: float
    input: SavedFeed
    outputs: dict[str, Any]  # by kind
    trellis: Trellis | None = None
    is_carried: bool = False
    due: float = math.inf  # it need not be looked at sooner


class _Due(msgspec.Struct, gc=False):
    due: float = math.inf


_encode = msgspec.msgpack.Encoder().encode
_decode_due = msgspec.msgpack.Decoder(_Due).decode
_decode = msgspec.msgpack.Decoder(SavedStream).decode


class StreamTable(Feeds[Stream]):
    """`admit` makes room for a new stream and returns its first episode, or raises."""

    def __init__(self, outputs: Outputs, archive: Archive | None, admit: Callable[[], int]) -> None:
        super().__init__(Stream)
        self._outputs, self._archive, self._admit = outputs, archive, admit
        self._decoder, self._bank = outputs.decoder, outputs.bank
        self.archived: set[str] = set()
        self.changed: dict[str, Stream | None] = {}
        self._spare: set[str] = set()  # with some that no longer are; the same names as the heap
        self._spare_heap: list[str] = []

    def __len__(self) -> int:
        return len(self.live) + len(self.archived)

    def __contains__(self, name: str) -> bool:
        return name in self.live or name in self.archived

    def resume(self) -> Iterator[tuple[str, float]]:
        """Load only what is awake. Yield each other online stream, and when it may be stale."""
        index = list(self._archive.index(self._decoder.name)) if self._archive else []
        for name, activity in index:
            self.archived.add(name)
            if activity == Activity.AWAKE:
                self.find(name)
            elif activity == Activity.SPARE:
                self.note_spare(name)
            if activity != Activity.AWAKE and self._archive:
                with suppress(msgspec.DecodeError):  # which is reported when it is loaded
                    yield name, _decode_due(self._archive.load(self._decoder.name, name)).due

    def peek(self, name: str, with_trellis: bool = True) -> SavedStream:
        """A stream to look at or to store. An idle one stays out of memory."""
        if (stream := self.live.get(name)) is None:
            assert self._archive is not None
            return _decode(self._archive.load(self._decoder.name, name))
        input, outputs = save_feed(stream, self._decoder.plan), self._outputs.memories(name)
        trellis = self._bank.save(stream.slot) if with_trellis else None
        return SavedStream(
            stream.episode, stream.active, input, outputs, trellis, stream.is_carried
        )

    def restore(self, saved: SavedStream, same_model: bool = True) -> Stream:
        stream = Stream(*restore_feed(saved.input, self._decoder.plan))
        stream.episode, stream.active, stream.is_carried = (
            saved.episode,
            saved.active,
            saved.is_carried,
        )
        stream.slot = self._bank.restore(saved.trellis) if saved.trellis else self._bank.open()
        self.live[stream.name] = stream
        self._outputs.restore(stream, saved.outputs, same_model)
        return stream

    def find(self, name: str) -> Stream | None:
        if name in self.archived:
            episode = 0
            try:
                episode = (saved := self.peek(name)).episode
                self.restore(saved)
            except (ValueError, msgspec.DecodeError) as error:  # which costs only this stream
                self._outputs.forget(name)
                self._outputs.report(name, "internal", f"its stored state was dropped: {error}")
                self.add(Stream(name, episode=episode + 1, slot=self._bank.open()))
            self.archived.remove(name)
        return self.live.get(name)

    def change(self, name: str) -> Stream:
        if (stream := self.live.get(name)) is None and (stream := self.find(name)) is None:
            if len(name) > MAX_NAME_LENGTH:
                raise InputError(f"the stream's name is longer than {MAX_NAME_LENGTH} characters")
            episode, now = self._admit(), self._outputs.present.now
            stream = self.live[name] = Stream(
                name, episode=episode, slot=self._bank.open(), active=now
            )
        self.changed[name] = stream
        return stream

    def everyone(self) -> list[Stream]:
        """All streams, brought into memory."""
        for name in sorted(self.archived):
            self.find(name)
        return list(self.live.values())

    def add(self, stream: Stream) -> None:
        self.live[stream.name] = self.changed[stream.name] = stream

    def note_spare(self, name: str) -> None:
        if name not in self._spare:
            self._spare.add(name)
            heapq.heappush(self._spare_heap, name)

    def pop_spare(self) -> Stream | None:
        """The first spare stream by name, an order that a restart does not change."""
        while self._spare_heap:
            self._spare.remove(name := heapq.heappop(self._spare_heap))
            if (stream := self.find(name)) is not None and stream.is_spare:
                return stream
        return None

    def forget(self, stream: Stream) -> None:
        self._unload(stream)
        self.changed[stream.name] = None

    def _unload(self, stream: Stream) -> None:
        del self.live[stream.name]
        self._bank.close(stream.slot)
        self._outputs.forget(stream.name)

    def changes(self, due: Callable[[Stream], float]) -> Iterator[Record]:
        for name, stream in self.changed.items():
            if stream is None:
                yield Record(self._decoder.name, name, Activity.SPARE, None)
            else:
                (saved := self.peek(name)).due = due(stream)
                yield Record(self._decoder.name, name, self._activity(stream), _encode(saved))

    def saved(self, idle_before: float) -> None:
        """The archive now has all changes, so idle and offline streams can leave memory."""
        self.changed = {}
        idle = [s for s in self.live.values() if s.active < idle_before or s.is_online is False]
        for stream in idle:
            if self._activity(stream) != Activity.AWAKE:
                self._unload(stream)
                self.archived.add(stream.name)
        self._bank.compact()

    def _activity(self, stream: Stream) -> Activity:
        if stream.is_busy or self._outputs.path.due(stream.name) < math.inf:
            return Activity.AWAKE
        return Activity.SPARE if stream.is_spare else Activity.RESTING
