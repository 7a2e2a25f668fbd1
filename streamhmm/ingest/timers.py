"""Which streams have something due, without looking at the others."""

import heapq
import math
from collections.abc import Callable

_PER_SECOND = 64  # timers are rounded up to this grid, so that many share one wake-up
_MOST_AT_ONCE = 4096  # which bounds the time and the results of one call


def on_grid(now: float) -> float:
    """The latest time for which a timer has run out by `now`."""
    return math.floor(now * _PER_SECOND) / _PER_SECOND


class Timers:
    """A timer is never later than its stream's due time, but that may have moved on since."""

    def __init__(self) -> None:
        self.next = math.inf
        self._times: list[float] = []
        self._names: dict[float, list[str]] = {}
        self._set_for: dict[str, float] = {}
        self._left_sorted = math.inf, 0  # the time and length of a list that is partly taken

    def set(self, name: str, due: float) -> None:
        before = self._set_for.get(name, math.inf)
        if due >= before or (due := math.ceil(due * _PER_SECOND) / _PER_SECOND) >= before:
            return
        self._set_for[name] = due
        if due not in self._names:
            self._names[due] = []
            heapq.heappush(self._times, due)
            self.next = self._times[0]
        self._names[due].append(name)

    def take(self, now: float, due_of: Callable[[str], float]) -> list[str]:
        """The first streams that are due, by time and name: an order that no restart changes."""
        taken: list[str] = []
        while (time := self.next) <= now and len(taken) < _MOST_AT_ONCE:
            waiting = self._names[time]
            if self._left_sorted != (time, len(waiting)):
                waiting.sort(reverse=True)
            while waiting and len(taken) < _MOST_AT_ONCE:
                if self._set_for.get(name := waiting.pop()) == time:
                    del self._set_for[name]
                    if (due := due_of(name)) <= time:
                        taken.append(name)
                    else:
                        self.set(name, due)
            self._left_sorted = time, len(waiting)
            if not waiting:
                del self._names[heapq.heappop(self._times)]
                self.next = self._times[0] if self._times else math.inf
        return taken
