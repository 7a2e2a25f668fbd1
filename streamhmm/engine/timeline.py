"""Turning a stream's readings, as they arrive, into steps in the order of their times.

A stream has its own clock: ours, plus the offset that its readings' times show. So ticks work
alike for a device whose clock is off, a backlog, and a recording from years ago.
"""

import math
from bisect import bisect_right
from collections.abc import Callable
from operator import itemgetter

from streamhmm.config.setup import DecoderSetup
from streamhmm.engine.batch import Batch
from streamhmm.engine.stream import Clock, Stream
from streamhmm.engine.ticks import Held, gather, tick_of
from streamhmm.wire.readings import Values
from streamhmm.wire.times import format_time

_DAY = 86_400.0
_PATIENCE = 60.0  # readings that stay late for this long mean that the device's clock was set back
_BACKLOG = 5.0
_MOST_WAITING = 10_000

# Catching up shares these steps among the streams, within the bounds for one stream.
_CATCH_UP_STEPS, _LEAST_CATCH_UP, _MOST_CATCH_UP = 200_000, 360, 20_000


class Timeline:
    """The rules of one decoder, applied to each stream's `Clock`."""

    def __init__(
        self,
        setup: DecoderSetup,
        batch: Batch,
        break_off: Callable[[Stream], None],
        population: Callable[[], int],
    ) -> None:
        self._columns, self._tick, self._batch = setup.columns, setup.config.tick, batch
        self._break_off, self._population = break_off, population
        timed = any(source.time_field for source in setup.sources)
        self._allowance = setup.config.late_allowance if timed else 0.0
        self.is_needed = timed or self._tick is not None
        self.is_behind = False  # whether a reading with a time had long been on its way
        # Ticks cannot be taken back, so they trust a jump ahead far less.
        self._furthest_ahead = _DAY if self._tick is None else max(300.0, 10 * self._tick)

    def clock_of(self, stream: Stream) -> Clock:
        if stream.clock is None:
            held = tuple(Held() for _ in self._columns) if self._tick else ()
            stream.clock = Clock(newest=[-math.inf] * len(self._columns), held=held)
        return stream.clock

    def admit(
        self, stream: Stream, time: float | None, values: Values, now: float
    ) -> tuple[str, str] | None:
        """Take a reading. Return the kind and the cause of any trouble with its time."""
        clock, trouble = self.clock_of(stream), None
        if self._tick and time is not None and clock.offset is not None:
            self.is_behind |= now + clock.offset - time > max(_BACKLOG, self._allowance)
        if time is not None and self._is_stray(clock, time, now):
            cause = f"{format_time(time)} is far from the stream's time, so its arrival counts"
            time, trouble = None, ("time", cause)
        if time is None:
            time = max(now + (clock.offset or 0.0), clock.latest)
        elif (reached := self._reached(clock)) > time and not self._was_set_back(
            stream, clock, time, now
        ):
            # The newest word from an input still holds, though its own moment has passed.
            counts = all(v is None or time >= t for v, t in zip(values, clock.newest, strict=True))
            outcome = "taken now" if counts else "left out"
            trouble = (
                "late",
                f"{reached - time:.3f}s later than late_allowance covers, so {outcome}",
            )
            if not counts:
                return trouble
            if time >= clock.latest:
                clock.offset, clock.late_since = time - now, None
            self._note(clock, time, values)
            time = reached
        else:
            clock.offset = max(time - now, -math.inf if clock.offset is None else clock.offset)
            clock.late_since = None
            self._note(clock, time, values)

        if self._allowance:
            self._queue(stream, clock, time, values, now)
        else:
            self._use(stream, clock, time, values)
        return trouble

    def _is_stray(self, clock: Clock, time: float, now: float) -> bool:
        if clock.offset is None:
            return time > now + _DAY
        expected = now + clock.offset
        behind = time < min(now, clock.latest) - _DAY
        return behind or time > max(now, expected) + self._furthest_ahead

    def _reached(self, clock: Clock) -> float:
        """The earliest time that a step can still take."""
        if self._tick is None or clock.next_tick is None:
            return clock.latest
        return (clock.next_tick - 1) * self._tick + 1e-5

    def _was_set_back(self, stream: Stream, clock: Clock, time: float, now: float) -> bool:
        """Notice that it is the stream's clock that is wrong, and start it again from `time`."""
        if clock.late_since is None:
            clock.late_since = now
        is_right = abs(time - now) < _PATIENCE < self._reached(clock) - time
        if not is_right and now - clock.late_since < _PATIENCE:
            return False
        self.set_back(stream, time)
        return True

    def set_back(self, stream: Stream, time: float) -> None:
        if (clock := stream.clock) is None:
            return
        self.release(stream, math.inf)
        for held in clock.held:
            held.time, held.until = -math.inf, held.until - max(0.0, self._reached(clock) - time)
        if self._tick and clock.next_tick is not None:
            clock.next_tick = min(clock.next_tick, tick_of(time, self._tick))
        clock.offset, clock.latest, clock.newest = None, -math.inf, [-math.inf] * len(clock.newest)

    def _note(self, clock: Clock, time: float, values: Values) -> None:
        for column, value in enumerate(values):
            if value is not None and time > clock.newest[column]:
                clock.newest[column] = time

    def _queue(self, stream: Stream, clock: Clock, time: float, values: Values, now: float) -> None:
        waiting = clock.waiting
        at = bisect_right(waiting, time, key=itemgetter(0))
        # It leaves no later than those behind it, so the queue is in order of both times.
        leaves = waiting[at][1] if at < len(waiting) else now + self._allowance
        waiting.insert(at, (time, leaves, values))
        if waiting[0][1] <= now:
            self.release(stream, now)
        elif len(waiting) > _MOST_WAITING:
            self._release_first(stream, clock, _MOST_WAITING // 2)

    def release(self, stream: Stream, now: float) -> None:
        """Use the readings that have waited long enough for any earlier one."""
        if (clock := stream.clock) is not None and clock.waiting:
            self._release_first(stream, clock, bisect_right(clock.waiting, now, key=itemgetter(1)))

    def _release_first(self, stream: Stream, clock: Clock, count: int) -> None:
        leaving, clock.waiting = clock.waiting[:count], clock.waiting[count:]
        for time, _, values in leaving:
            self._use(stream, clock, time, values)

    def _use(self, stream: Stream, clock: Clock, time: float, values: Values) -> None:
        clock.latest = max(clock.latest, time)
        if self._tick is None:
            self._batch.add(stream, time, values)
            return
        if clock.next_tick is None:
            clock.next_tick = tick_of(time, self._tick)
        self._tick_before(stream, clock, tick_of(time, self._tick))
        gather(clock.held, self._columns, time, values)

    def _tick_before(
        self, stream: Stream, clock: Clock, stop: int, most: int = _MOST_CATCH_UP
    ) -> None:
        assert self._tick is not None and clock.next_tick is not None
        if stop - clock.next_tick > _LEAST_CATCH_UP:
            share = min(_MOST_CATCH_UP, _CATCH_UP_STEPS // self._population())
            if stop - clock.next_tick > share:
                self._finish_tick(stream, clock)
                self._break_off(stream)
                clock.next_tick = stop
        for tick in range(clock.next_tick, min(stop, clock.next_tick + most)):
            self._take_tick(stream, clock, tick, self._tick)

    def _take_tick(self, stream: Stream, clock: Clock, tick: int, length: float) -> None:
        time, clock.next_tick = tick * length, tick + 1
        self._batch.add(stream, time, [held.at_tick(time) for held in clock.held])

    def _finish_tick(self, stream: Stream, clock: Clock) -> None:
        if clock.next_tick is not None and any(held.count for held in clock.held):
            self._tick_before(stream, clock, clock.next_tick + 1)

    def advance(self, stream: Stream, now: float) -> None:
        """Take the steps that are due with no further reading."""
        if (clock := stream.clock) is None:
            return
        if clock.waiting:
            self.release(stream, now)
        if self._tick and clock.next_tick is not None:
            time = now + (clock.offset or 0.0) - self._allowance
            if clock.waiting:
                time = min(time, clock.waiting[0][0] - 1e-5)
            stop = math.floor((time + 2e-6) / self._tick) + 1
            if stop == clock.next_tick + 1:
                self._take_tick(stream, clock, clock.next_tick, self._tick)
            else:  # A long catch-up comes in slices, so that its steps never pile up in memory.
                most = max(1, _CATCH_UP_STEPS // 2 // self._population())
                self._tick_before(stream, clock, stop, most)

    def due(self, clock: Clock) -> float:
        """When, by our clock, `advance` will have something to do."""
        waiting = clock.waiting
        if self._tick and clock.next_tick is not None:
            tick = clock.next_tick * self._tick
            due = tick - (clock.offset or 0.0) + self._allowance
            if not waiting or (waiting[0][0] - 1e-5 >= tick and due < waiting[0][1]):
                return due
        return waiting[0][1] if waiting else math.inf

    def end_holds(self, stream: Stream, columns: list[int], now: float, long_gone: bool) -> None:
        """A device that is `long_gone` made none of the readings that await the coming tick."""
        clock = self.clock_of(stream)
        self.release(stream, math.inf)
        for column in columns:
            held = clock.held[column]
            held.until = min(held.until, now + (clock.offset or 0.0) - 1e-5)
            if long_gone:
                held.count = 0

    def close(self, stream: Stream) -> None:
        """Use every reading that is still waiting, and stop the stream's clock."""
        if (clock := stream.clock) is not None:
            self.release(stream, math.inf)
            self._finish_tick(stream, clock)
            stream.clock = None
