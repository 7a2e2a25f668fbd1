"""Which streams have something due, without looking at the others."""

import heapq
import math
from collections.abc import Callable
from operator import attrgetter

from streamhmm.engine.stream import Stream

_PER_SECOND = 64  # alarms are rounded up to this grid, so that many share one wake-up
_MOST_AT_ONCE = 4096  # which bounds the time and the results of one call


def on_grid(now: float) -> float:
    """The latest time for which an alarm has rung by `now`."""
    return math.floor(now * _PER_SECOND) / _PER_SECOND


class Alarms:
    """An alarm is never later than its stream's due time, but that may have moved on since."""

    def __init__(self) -> None:
        self._times: list[float] = []
        self._streams: dict[float, list[Stream]] = {}
        self._left_sorted = math.inf, 0  # the time and length of a list that is partly rung

    @property
    def next(self) -> float:
        return self._times[0] if self._times else math.inf

    def set(self, stream: Stream, due: float) -> None:
        if (
            due >= stream.alarm
            or (due := math.ceil(due * _PER_SECOND) / _PER_SECOND) >= stream.alarm
        ):
            return
        stream.alarm = due
        if due not in self._streams:
            self._streams[due] = []
            heapq.heappush(self._times, due)
        self._streams[due].append(stream)

    def ring(self, now: float, due_of: Callable[[Stream], float]) -> list[Stream]:
        """The first streams that are due, by time and name: an order that no restart changes."""
        rung: list[Stream] = []
        while self.next <= now and len(rung) < _MOST_AT_ONCE:
            waiting = self._streams[time := self._times[0]]
            if self._left_sorted != (time, len(waiting)):
                waiting.sort(key=attrgetter("name"), reverse=True)
            while waiting and len(rung) < _MOST_AT_ONCE:
                if (stream := waiting.pop()).alarm == time:
                    stream.alarm = math.inf
                    if (due := due_of(stream)) <= time:
                        rung.append(stream)
                    else:
                        self.set(stream, due)
            self._left_sorted = time, len(waiting)
            if not waiting:
                del self._streams[heapq.heappop(self._times)]
        return rung
