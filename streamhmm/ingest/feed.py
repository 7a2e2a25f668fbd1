"""What ingest remembers of each stream."""

import math
from typing import Any, Generic, TypeVar

import msgspec

from streamhmm.ingest.holds import Held
from streamhmm.ingest.repeats import IdCounter, Seen


class Clock(msgspec.Struct, omit_defaults=True, gc=False):
    """For a stream that has ticks, or times of its own."""

    held: tuple[Held, ...] = ()  # by column
    offset: float | None = None  # its time minus ours, once a reading has shown it
    latest: float = -math.inf  # the time of the newest reading that has been used
    late_since: float | None = None
    next_tick: int | None = None
    waiting: list[tuple[float, float, Any]] = []  # time, when it leaves, values
    strays: list[float] | None = None  # the disbelieved times of the last readings that wait
    is_disputed: bool = False  # one input has set it back from where another had taken it

    @property
    def is_running(self) -> bool:
        return self.next_tick is not None or bool(self.waiting)

    @property
    def newest(self) -> float:
        return max([held.newest for held in self.held])


class Feed(msgspec.Struct, gc=False):
    name: str
    clock: Clock | None = None
    seen: Seen = {}
    counters: dict[str, IdCounter] | None = None  # by topic
    offline: list[str] | None = None  # inputs


_Feed = TypeVar("_Feed", bound=Feed)


class Feeds(Generic[_Feed]):
    """A decoder's streams. The engine's table also keeps some of them out of memory."""

    def __init__(self, kind: type[_Feed]) -> None:
        self.live: dict[str, _Feed] = {}
        self._kind = kind

    def __len__(self) -> int:
        return len(self.live)

    def find(self, name: str) -> _Feed | None:
        return self.live.get(name)

    def change(self, name: str) -> _Feed:
        """The stream of this name, old or new, which is about to change."""
        return self.live.get(name) or self.live.setdefault(name, self._kind(name))

    def everyone(self) -> list[_Feed]:
        return list(self.live.values())
