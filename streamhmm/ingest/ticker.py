"""Taking a stream's ticks, with a bound on catching up. All times here are the stream's own."""

import math
from collections.abc import Sequence, Sized

from streamhmm.ingest.feed import Clock, Feed
from streamhmm.ingest.fields import Field, Values
from streamhmm.ingest.holds import INSTANT, gather, tick_of
from streamhmm.ingest.steps import Batch

LONGEST_SILENCE = 100 * 86_400.0  # a longer gap is a clock that was wrong

# Catching up shares these steps among the streams, within the bounds for one stream.
_CATCH_UP_STEPS, _LEAST_CATCH_UP, _MOST_CATCH_UP = 200_000, 360, 20_000


class Ticker:
    def __init__(self, length: float, columns: Sequence[Field], batch: Batch, feeds: Sized) -> None:
        self.length, self._columns, self._batch, self._feeds = length, columns, batch, feeds

    def take(self, feed: Feed, clock: Clock, time: float, values: Values) -> None:
        """Take the ticks before a reading, and keep the reading for its own."""
        tick = tick_of(time, self.length)
        if clock.next_tick is None:
            clock.next_tick = tick
        elif tick > clock.next_tick:
            self._catch_up(feed, clock, tick, _MOST_CATCH_UP)
        gather(clock.held, self._columns, time, values)

    def advance(self, feed: Feed, clock: Clock, time: float) -> None:
        """Take the ticks up to and including `time`, or the first part of very many."""
        stop = math.floor((time + INSTANT / 5) / self.length) + 1
        if stop - 1 == clock.next_tick:
            self._step(feed, clock, stop - 1)
        else:  # In slices, so that the steps never pile up in memory.
            self._catch_up(feed, clock, stop, max(1, _CATCH_UP_STEPS // 2 // len(self._feeds)))

    def finish(self, feed: Feed, clock: Clock) -> None:
        """Take the coming tick early, if it has readings."""
        if clock.next_tick is not None and any(held.count for held in clock.held):
            self._step(feed, clock, clock.next_tick)

    def _catch_up(self, feed: Feed, clock: Clock, stop: int, most: int) -> None:
        assert clock.next_tick is not None
        share = min(_MOST_CATCH_UP, _CATCH_UP_STEPS // len(self._feeds))
        if stop - clock.next_tick > max(share, _LEAST_CATCH_UP):
            self._skip(feed, clock, stop, min(share, _LEAST_CATCH_UP))
        for tick in range(clock.next_tick, min(stop, clock.next_tick + most)):
            self._step(feed, clock, tick)

    def _skip(self, feed: Feed, clock: Clock, stop: int, most: int) -> None:
        """End the episode and go on at `stop`.

        What is held first gets `most` ticks, or a plug's last "0 W" would never end its wash.
        """
        self.finish(feed, clock)
        assert clock.next_tick is not None
        if (stop - clock.next_tick) * self.length < LONGEST_SILENCE:
            until = max(held.until for held in clock.held)
            for tick in range(clock.next_tick, clock.next_tick + most):
                if tick * self.length <= until:
                    self._step(feed, clock, tick)
        self._batch.end_episode(feed)
        clock.next_tick = stop

    def _step(self, feed: Feed, clock: Clock, tick: int) -> None:
        time, clock.next_tick = tick * self.length, tick + 1
        self._batch.add(feed, time, [held.at_tick(time) for held in clock.held])
