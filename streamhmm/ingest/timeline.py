"""Turning a stream's readings, as they arrive, into steps in the order of their times.

A stream has its own clock: ours, plus the offset that its readings' times show. So ticks work
alike for a device whose clock is off, a backlog, and a recording from years ago. Throughout,
`now` is by our clock and `time` by the stream's.

A reading is first given a time. Its own is one of three kinds:
- timely: no step has passed it. It counts, and may move the stream's clock ahead.
- late: a step has passed it. If they stay late by as much, the stream's clock is set back.
- stray: too far off to believe. Its arrival counts, unless the next readings bear it out.
Then it waits for earlier ones, and becomes a step or goes to the ticker.
"""

import math
from bisect import bisect_right
from operator import itemgetter

from streamhmm.ingest.feed import Clock, Feed
from streamhmm.ingest.fields import Values
from streamhmm.ingest.holds import INSTANT, Held, tick_of
from streamhmm.ingest.plan import Plan
from streamhmm.ingest.present import Present
from streamhmm.ingest.steps import Batch, Mark
from streamhmm.ingest.ticker import LONGEST_SILENCE, Ticker
from streamhmm.times import format_time

Trouble = tuple[str, str]  # its kind and its cause

_DAY = 86_400.0
_YEAR = 365 * _DAY  # also the end of 1970, where a clock that was never set starts
_DECADE = 10 * _YEAR
_PATIENCE = 60.0  # readings that stay late for this long mean that the device's clock was set back
_JITTER = 5.0  # how much the time in transit may vary, short of a backlog
_MOST_WAITING = 10_000
_NEVER = -math.inf

_TIME, _LEAVES = itemgetter(0), itemgetter(1)  # of a reading that waits


class Timeline:
    """The rules of one decoder, applied to each stream's `Clock`."""

    def __init__(self, plan: Plan, batch: Batch, ticker: Ticker | None, present: Present) -> None:
        self._width, self._batch = len(plan.columns), batch
        self._ticker, self._present = ticker, present
        self._allowance = plan.settings.late_allowance if plan.has_times else 0.0
        # Ticks cannot be taken back, so they trust a jump ahead far less.
        self._furthest_ahead = _DAY if ticker is None else max(300.0, 10 * ticker.length)

    def admit(
        self, feed: Feed, time: float | None, values: Values, retained: bool
    ) -> Trouble | None:
        """Take a reading, with its own time if it has one."""
        clock, present, now = self.clock_of(feed), self._present, self._present.now
        if retained and clock.offset is None and time and 0 < now - time < LONGEST_SILENCE:
            clock.offset = 0.0  # It is old because the broker kept it, and its clock may be right.
        if time is not None and self._is_stray(clock, time, now):
            return self._take_stray(feed, clock, time, values, now)
        clock.strays = None
        if time is None:
            self._take_undated(feed, clock, values)
            return None
        clock.is_guess = False
        if (
            now < present.ticks_wait_until
            and self._ticker
            and clock.offset is not None
            and now + clock.offset - time > max(_JITTER, self._allowance)
        ):
            present.ticks_wait_until = min(now + 1, present.ticks_wait_at_most)
        if time < self._reached(clock):
            return self._take_late(feed, clock, time, values, now)
        self._take_timely(feed, clock, time, values, now)
        return None

    def _take_undated(self, feed: Feed, clock: Clock, values: Values) -> None:
        present = self._present
        time = _arrival(clock, present.arrival)
        if present.is_guess and present.gap is not None:
            clock.guessed_until = present.gap.end + (clock.offset or 0.0)
        clock.is_guess, was_guess = clock.is_guess or present.is_guess, present.is_guess
        self._queue(feed, clock, time, values, present.now)
        clock.is_guess = was_guess

    def advance(self, feed: Feed, now: float) -> None:
        """Take the steps that are due with no further reading."""
        if (clock := feed.clock) is None:
            return
        if clock.waiting:
            self.release(feed, clock, now)
        if self._ticker and clock.next_tick is not None and feed.is_online is not False:
            time = now + (clock.offset or 0.0) - self._allowance
            if clock.waiting:
                time = min(time, clock.waiting[0][0] - INSTANT)
            self._ticker.advance(feed, clock, time)

    def stop_waiting(self, feed: Feed, now: float) -> None:
        """No late reading can come any more, so take all steps up to `now`."""
        self.advance(feed, now + self._allowance)

    def due(self, feed: Feed) -> float:
        """When, by our clock, `advance` will have something to do."""
        if (clock := feed.clock) is None:
            return math.inf
        waiting = clock.waiting
        if self._ticker and clock.next_tick is not None and feed.is_online is not False:
            tick = clock.next_tick * self._ticker.length
            due = tick - (clock.offset or 0.0) + self._allowance
            if not waiting or (waiting[0][0] - INSTANT >= tick and due < waiting[0][1]):
                return due
        return waiting[0][1] if waiting else math.inf

    def catch_up(self, feed: Feed, clock: Clock, happened_earlier: bool) -> float:
        """Take the steps before the message at hand, and return the stream's time up to it."""
        present = self._present
        self.release(feed, clock)
        # Where the stream's readings have times, a guess must not pass those still to come.
        if happened_earlier or (present.is_guess and clock.offset is not None):
            return clock.latest - INSTANT
        time = _arrival(clock, present.arrival) - INSTANT
        if present.is_guess and present.gap is not None:
            clock.guessed_until = present.gap.end
        if self._ticker and feed.is_ticking:
            self._ticker.advance(feed, clock, time, in_full=True)
        return time

    def set_clock(self, feed: Feed, by: float) -> bool:
        """Our clock was set. Return whether the stream's time goes by it, and so has moved too."""
        if (clock := feed.clock) is None:
            return True
        moved = by if clock.offset is None else 0.0
        clock.offset = None if clock.offset is None else clock.offset - by
        clock.waiting = [(time + moved, leaves + by, each) for time, leaves, each in clock.waiting]
        clock.latest, clock.observed = clock.latest + moved, clock.observed + moved
        clock.guessed_until, clock.late, clock.unvouched = clock.guessed_until + moved, None, []
        for held in clock.held:
            held.move(moved)
        if self._ticker and clock.next_tick is not None:
            earliest = max(
                self._reached(clock) + moved, clock.latest if feed.is_ticking else _NEVER
            )
            clock.next_tick = tick_of(earliest, self._ticker.length)
        return clock.offset is None

    def _set_back(self, feed: Feed, clock: Clock, time: float) -> None:
        """Start the stream's clock again from `time`. Holds keep what is left of them."""
        self._use_all(feed, clock)
        by = max(0.0, self._reached(clock) - time)
        for held in clock.held:
            held.move(-by)
            held.newest = held.time = _NEVER
        clock.observed, clock.guessed_until = clock.observed - by, _NEVER
        if self._ticker and clock.next_tick is not None:
            clock.next_tick = min(clock.next_tick, tick_of(time, self._ticker.length))
        clock.offset, clock.latest = None, _NEVER

    def close(self, feed: Feed) -> None:
        """Use every reading that is still waiting, and stop the stream's clock."""
        if (clock := feed.clock) is not None:
            self._use_all(feed, clock)
            feed.clock = None

    def clock_of(self, feed: Feed) -> Clock:
        if feed.clock is None:
            feed.clock = Clock(tuple(Held() for _ in range(self._width)))
        return feed.clock

    def _reached(self, clock: Clock) -> float:
        """The earliest time that a step can still take."""
        if self._ticker is None or clock.next_tick is None:
            return clock.latest
        return (clock.next_tick - 1) * self._ticker.length + INSTANT

    def _take_timely(
        self, feed: Feed, clock: Clock, time: float, values: Values, now: float
    ) -> None:
        offset = time - now
        if clock.offset is None:  # Those that wait have only their arrival, by our clock.
            earliest = self._reached(clock)
            clock.waiting = [
                (max(earliest, min(time, arrival + offset)), leaves, earlier)
                for arrival, leaves, earlier in clock.waiting
            ]
        if clock.offset is None or offset > clock.offset:
            clock.offset = offset
        clock.late = None
        _note(clock, time, values)
        self._queue(feed, clock, time, values, now)

    def _take_late(
        self, feed: Feed, clock: Clock, time: float, values: Values, now: float
    ) -> Trouble | None:
        reached = self._reached(clock)
        pairs = zip(values, clock.held, strict=True)
        is_newest = all(value is None or time >= held.newest for value, held in pairs)
        # A clock that was set back runs on. A time that is only sent again does not.
        if clock.late is None or abs(time - now - clock.late[1]) > _PATIENCE / 2:
            clock.late = now, time - now
        is_right = abs(time - now) < _PATIENCE < reached - time
        if is_right or now - clock.late[0] >= _PATIENCE:
            clock.is_disputed |= is_newest and clock.newest > time
            self._set_back(feed, clock, time)
            self._take_timely(feed, clock, time, values, now)
            return None

        if is_newest:  # An input's newest word still holds, though its own moment has passed.
            if time > clock.latest and reached - time < _JITTER:  # so our ticks run a little early
                clock.offset, clock.late = time - now, None
            _note(clock, time, values)
            is_back = self._ticker and feed.is_online is False  # and was not there meanwhile
            self._queue(
                feed, clock, max(reached, _arrival(clock, now)) if is_back else reached, values, now
            )
        outcome = "taken now" if is_newest else "left out"
        return "late", f"{reached - time:.3f}s later than late_allowance covers, so {outcome}"

    def _is_stray(self, clock: Clock, time: float, now: float) -> bool:
        if clock.offset is None:
            return time > now + _DAY
        expected = now + clock.offset
        if time < min(now, clock.latest) - _DAY or time < min(_YEAR, expected - _DAY):
            return True
        return time > max(now, expected) + (_JITTER if clock.is_disputed else self._furthest_ahead)

    def _take_stray(
        self, feed: Feed, clock: Clock, time: float, values: Values, now: float
    ) -> Trouble | None:
        """Strays that come in order, faster than they were made, are a backlog or a replay.

        Their arrival says nothing of their spacing, so the stream follows their times after all.
        """
        run = clock.strays or []
        del run[: max(0, len(run) - len(clock.waiting))]  # those are steps by now
        is_absurd = time < _YEAR or _YEAR < now < time - _DECADE
        if is_absurd or (run and time < run[-1]):
            run = []
        if run:
            first_came = clock.waiting[-len(run)][1] - self._allowance
            if time - run[0] > 2 * (now - first_came) + 1:
                self._follow(feed, clock, run, now)
                self._take_timely(feed, clock, time, values, now)
                return None
        self._queue(feed, clock, _arrival(clock, now), values, now)
        if not is_absurd:
            run.append(time)
        clock.strays = run
        return "time", f"{format_time(time)} is far from the stream's time, so its arrival counts"

    def _follow(self, feed: Feed, clock: Clock, times: list[float], now: float) -> None:
        """Give the last readings that wait their own times back."""
        strays = clock.waiting[-len(times) :]
        del clock.waiting[-len(times) :]
        if times[0] < strays[0][0]:
            self._set_back(feed, clock, times[0])
        clock.strays = None
        for time, (_, _, values) in zip(times, strays, strict=True):
            self._take_timely(feed, clock, time, values, now)

    def _queue(self, feed: Feed, clock: Clock, time: float, values: Values, now: float) -> None:
        if not self._allowance:
            self._use(feed, clock, time, values)
            return
        waiting = clock.waiting
        at = bisect_right(waiting, time, key=_TIME)
        # It leaves no later than those behind it, so the queue is in order of both times.
        leaves = waiting[at][1] if at < len(waiting) else now + self._allowance
        waiting.insert(at, (time, leaves, values))
        if waiting[0][1] <= now:
            self.release(feed, clock, now)
        elif len(waiting) > _MOST_WAITING:
            self._use_first(feed, clock, _MOST_WAITING // 2)

    def release(self, feed: Feed, clock: Clock, now: float = math.inf) -> None:
        """Use the readings that have waited long enough for any earlier one."""
        self._use_first(feed, clock, bisect_right(clock.waiting, now, key=_LEAVES))

    def _use_all(self, feed: Feed, clock: Clock) -> None:
        self.release(feed, clock)
        if self._ticker:
            self._ticker.finish(feed, clock)

    def _use_first(self, feed: Feed, clock: Clock, count: int) -> None:
        leaving, clock.waiting = clock.waiting[:count], clock.waiting[count:]
        for time, _, values in leaving:
            self._use(feed, clock, time, values)

    def _use(self, feed: Feed, clock: Clock, time: float, values: Values) -> None:
        if self._ticker:
            self._ticker.take(feed, clock, time, values)
        else:
            self._batch.add(feed, time, values, Mark.GUESSED if time <= clock.guessed_until else 0)
        clock.latest = max(clock.latest, time)


def _arrival(clock: Clock, now: float) -> float:
    """The stream's time at `now`, which is never before a reading that came earlier."""
    queued = clock.waiting[-1][0] if clock.waiting else _NEVER
    return max(now + (clock.offset or 0.0), clock.latest, queued)


def _note(clock: Clock, time: float, values: Values) -> None:
    for column, value in enumerate(values):
        if value is not None and time > clock.held[column].newest:
            clock.held[column].newest = time
