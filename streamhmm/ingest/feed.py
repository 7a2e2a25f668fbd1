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
    late: tuple[float, float] | None = None  # since when readings have been late, at what offset
    next_tick: int | None = None
    waiting: list[tuple[float, float, Any]] = []  # time, when it leaves, values
    strays: list[float] | None = None  # the disbelieved times of the last readings that wait
    is_disputed: bool = False  # one input has set it back from where another had taken it

    observed: float = -math.inf  # the last tick that had evidence, or else the first
    guessed_until: float = -math.inf  # ticks up to then are approximate
    is_guess: bool = False  # whether the time of its last reading was
    unvouched: list[tuple[float, float | None, Any]] = []  # while offline: arrival, time, values

    @property
    def newest(self) -> float:
        return max([held.newest for held in self.held])


class Feed(msgspec.Struct, omit_defaults=True, gc=False):
    name: str
    clock: Clock | None = None
    seen: Seen = {}
    counters: dict[str, IdCounter] | None = None  # by topic
    ended: bool = False  # by a command, with no reading since

    is_online: bool | None = None  # as last published
    gone: list[str] | None = None  # its own availability topics that say so
    back: list[str] | None = None  # and those that have taken that back, live
    heard_at: float | None = None  # its last evidence, by the time that we have listened
    longest_gap: float = 0.0

    @property
    def is_ticking(self) -> bool:
        clock = self.clock
        return clock is not None and clock.next_tick is not None and self.is_online is not False

    @property
    def is_busy(self) -> bool:
        """Whether it will take steps with no further message."""
        return self.is_ticking or bool(self.clock and self.clock.waiting)

    @property
    def is_spare(self) -> bool:
        """Whether a new stream may take its place."""
        return (self.ended or not self.is_online) and not self.is_busy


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

    def note_spare(self, name: str) -> None:
        """Called whenever a stream may have become spare."""
