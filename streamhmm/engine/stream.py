"""All that is known about one stream. Stored as arrays, so new fields go last, with a default."""

import math

import msgspec

from streamhmm.engine.repeats import Counter, Seen
from streamhmm.engine.ticks import Held
from streamhmm.inference.bank import Trellis
from streamhmm.inference.lag import Lagged
from streamhmm.ingest.readings import Values
from streamhmm.protocol.results import Anomaly, State


class Clock(msgspec.Struct, array_like=True, gc=False):
    """For a stream that has ticks, or times of its own."""

    newest: list[float]  # the time of each column's newest reading
    held: tuple[Held, ...]
    offset: float | None = None  # its time minus ours, once a reading has shown it
    latest: float = -math.inf  # the time of the newest reading that has been used
    late_since: float | None = None
    next_tick: int | None = None
    waiting: list[tuple[float, float, Values]] = []  # time, when it leaves, values
    strays: list[float] | None = None  # the disbelieved times of the last readings that wait
    is_disputed: bool = False  # one input has set it back from where another had taken it

    @property
    def is_running(self) -> bool:
        return self.next_tick is not None or bool(self.waiting)


class Stream(msgspec.Struct, array_like=True, gc=False):
    name: str
    episode: int
    active: float = 0.0  # when it last took a step
    ended: bool = False

    state: State | None = None  # as last published
    shown: int = -1  # the same, by index
    rival: int = -1  # another state that has led for `rival_steps`
    rival_steps: int = 0
    untraced: int = 0  # steps since the last traceback
    trace_due: float = math.inf
    anomaly_score: float | None = None
    anomaly: Anomaly | None = None  # as last published
    lagged: Lagged | None = None

    clock: Clock | None = None
    seen: Seen = {}
    counters: dict[str, Counter] | None = None  # by topic
    offline: list[int] | None = None  # columns

    # In memory a stream has a slot in its bank, and in the store it has the slot's contents.
    trellis: Trellis | None = None
    slot: int = -1
    alarm: float = math.inf  # when it is next looked at
