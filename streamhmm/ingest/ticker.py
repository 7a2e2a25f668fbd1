"""Taking a stream's ticks, for as long as it has evidence. All times here are the stream's own."""

import math
from collections.abc import Sized

from streamhmm.ingest.availability import Availability
from streamhmm.ingest.feed import Clock, Feed
from streamhmm.ingest.fields import Values, has_evidence
from streamhmm.ingest.holds import INSTANT, Held, gather, tick_of
from streamhmm.ingest.plan import Plan
from streamhmm.ingest.present import Present
from streamhmm.ingest.steps import Batch, Mark

LONGEST_SILENCE = 100 * 86_400.0  # a longer gap is a clock that was wrong

# Catching up shares these steps among the streams, within the bounds for one stream.
_CATCH_UP_STEPS, _LEAST_CATCH_UP, _MOST_CATCH_UP = 200_000, 360, 20_000
# The most catching up in one turn. Cells are steps times hidden states.
_TURN_STEPS, _TURN_CELLS = 2_000_000, 1 << 28
_LEAST_SHARE = 2  # ticks
_LONG_ABSENCE = 100  # ticks, whose estimates would only crowd out the news


class Ticker:
    def __init__(
        self, plan: Plan, batch: Batch, feeds: Sized, availability: Availability, present: Present
    ) -> None:
        self.length, self._columns = plan.settings.tick or 0.0, plan.columns
        self._batch, self._feeds = batch, feeds
        self._availability, self._present = availability, present
        # Where nothing is held, most ticks are empty by design.
        self._unseen = Mark.UNSEEN if any(column.hold for column in plan.columns) else 0
        self.begin_turn()

    def begin_turn(self) -> None:
        self._steps_left = min(_TURN_STEPS, _TURN_CELLS // self._batch.cost)

    def take(self, feed: Feed, clock: Clock, time: float, values: Values) -> None:
        """Take the ticks before a reading, and keep the reading for its own."""
        tick = tick_of(time, self.length)
        if feed.is_ticking and tick > (clock.next_tick or 0):
            self._catch_up(feed, clock, tick, _MOST_CATCH_UP)
        if feed.is_online is False:
            if not has_evidence(values):
                return
            if clock.next_tick is not None:
                tick = max(tick, clock.next_tick)
                self._batch.sink.resume(feed, tick - clock.next_tick + 1)
            self._availability.set(feed, True)
            clock.next_tick = None
        if clock.next_tick is None:
            clock.next_tick, clock.observed = tick, tick * self.length
        gather(clock.held, self._columns, time, values)

    def advance(self, feed: Feed, clock: Clock, time: float, in_full: bool = False) -> None:
        """Take the ticks up to and including `time`, or the first part of very many."""
        stop = math.floor((time + INSTANT / 5) / self.length) + 1
        if stop - 1 == clock.next_tick:
            self._step(feed, clock, stop - 1)
        else:  # In slices, so that the results never pile up in memory.
            share = min(_CATCH_UP_STEPS // 2, self._batch.most_rows) // len(self._feeds)
            self._catch_up(feed, clock, stop, _MOST_CATCH_UP if in_full else max(1, share))

    def finish(self, feed: Feed, clock: Clock) -> None:
        """Take the coming tick early, if it has readings."""
        if feed.is_ticking and any(held.count for held in clock.held):
            self._step(feed, clock, clock.next_tick or 0)

    def stop(self, feed: Feed, clock: Clock) -> None:
        """The stream is offline. It takes no steps until it has evidence again."""
        for held in clock.held:
            held.until, held.count = -math.inf, 0
        self._batch.flush()
        self._batch.sink.pause(feed)
        self._availability.set(feed, False)

    def _catch_up(self, feed: Feed, clock: Clock, stop: int, most: int) -> None:
        assert clock.next_tick is not None
        missed = stop - clock.next_tick
        share = min(_MOST_CATCH_UP, _CATCH_UP_STEPS // len(self._feeds))
        if _LEAST_CATCH_UP < missed < LONGEST_SILENCE / self.length:  # fewer, if it goes stale
            last = max(clock.observed, clock.latest, *(held.lasts_until for held in clock.held))
            missed = int(
                min(
                    missed,
                    (last + self._availability.stale_after(feed)) / self.length
                    - clock.next_tick
                    + 2,
                )
            )
        if missed > max(share, _LEAST_CATCH_UP) or min(missed, most) > max(1, self._steps_left):
            self._skip(feed, clock, stop, min(share, _LEAST_CATCH_UP, self._steps_left))
        self._steps(feed, clock, min(stop, clock.next_tick + most))

    def _skip(self, feed: Feed, clock: Clock, stop: int, most: int) -> None:
        """End the episode and go on at `stop`.

        What is held first gets `most` ticks, or a plug's last "0 W" would never end its wash.
        """
        self.finish(feed, clock)
        assert clock.next_tick is not None
        if (stop - clock.next_tick) * self.length < LONGEST_SILENCE:
            until = max(clock.observed, *(held.lasts_until for held in clock.held))
            self._steps(
                feed, clock, int(min(stop, clock.next_tick + most, until / self.length + 1))
            )
        if feed.is_ticking:
            self._batch.flush()
            self._batch.sink.end_episode(feed)
            clock.next_tick = stop

    def _steps(self, feed: Feed, clock: Clock, stop: int) -> None:
        assert clock.next_tick is not None
        for tick in range(clock.next_tick, stop):
            if feed.is_online is False:
                break
            self._step(feed, clock, tick)
            self._steps_left -= 1

    def _step(self, feed: Feed, clock: Clock, tick: int) -> None:
        time, marks = tick * self.length, 0
        if clock.guessed_until > -math.inf:
            marks = self._since_absence(clock, time)
        values = [held.at_tick(time) for held in clock.held]
        if values[0] == values[0] or has_evidence(values):
            clock.observed = time
            if not feed.is_online:
                self._availability.set(feed, True)
        elif time - clock.observed + INSTANT < self._availability.stale_after(feed):
            marks = self._unseen
        else:
            self.stop(feed, clock)
            return
        if time - self.length < clock.guessed_until:
            marks |= Mark.GUESSED
            values = [
                math.nan if self._has_had_its_share(held, time) else value
                for held, value in zip(clock.held, values, strict=True)
            ]
        if clock.is_guess:
            marks |= Mark.AFTER_GUESS
        if made_up := self._present.made_up:
            start, end = made_up
            is_newest = time - (clock.offset or 0.0) + self.length > end
            if end - start > _LONG_ABSENCE * self.length and not is_newest:
                marks |= Mark.OUTDATED
        clock.next_tick = tick + 1
        self._batch.add(feed, time, values, marks)

    def _since_absence(self, clock: Clock, time: float) -> int:
        """Mark a tick that rests on holds in doubt, and forget an absence that has left none."""
        if any(held.trusted_until < math.inf for held in clock.held):
            is_sure = any(
                held.count or (held.trusted_until == math.inf and time <= held.until)
                for held in clock.held
            )
            return 0 if is_sure else Mark.DOUBTED
        if time - self.length >= clock.guessed_until:
            clock.guessed_until = -math.inf
            for held in clock.held:
                held.guess_lasts = math.inf
        return 0

    def _has_had_its_share(self, held: Held, time: float) -> bool:
        """Of an absence, over which readings were spread."""
        return time + INSTANT > held.time + max(held.guess_lasts, _LEAST_SHARE * self.length)
