"""Which streams have something due, without looking at the others."""

import heapq
import math

from streamhmm.engine.stream import Stream

_PER_SECOND = 64  # alarms are rounded up to this grid, so that many share one wake-up


def on_grid(now: float) -> float:
    """Judged by this time, what is due does not depend on whether an alarm rang early."""
    return math.floor(now * _PER_SECOND) / _PER_SECOND


class Alarms:
    """An alarm may ring early. The stream is then looked at, and asks again."""

    def __init__(self) -> None:
        self._times: list[float] = []
        self._streams: dict[float, list[Stream]] = {}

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

    def ring(self, now: float) -> list[Stream]:
        rung = []
        while self._times and self._times[0] <= now:
            due = heapq.heappop(self._times)
            for stream in self._streams.pop(due):
                if stream.alarm == due:
                    stream.alarm = math.inf
                    rung.append(stream)
        return rung
