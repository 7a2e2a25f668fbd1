"""What a ticking stream may hold: readings of devices that are there, while we could hear more."""

import math

from streamhmm.ingest.availability import Availability
from streamhmm.ingest.feed import Clock, Feed
from streamhmm.ingest.fields import Values, has_evidence
from streamhmm.ingest.plan import Plan
from streamhmm.ingest.present import Lost, Present
from streamhmm.ingest.steps import Sink
from streamhmm.ingest.ticker import Ticker
from streamhmm.ingest.timeline import Timeline
from streamhmm.protocol.messages import Incoming

# A device may send a reading just before it says that it is online.
_UNVOUCHED_SECONDS, _MOST_UNVOUCHED = 60.0, 64


class Holder:
    def __init__(
        self,
        plan: Plan,
        timeline: Timeline,
        ticker: Ticker,
        availability: Availability,
        sink: Sink,
        present: Present,
    ) -> None:
        self._plan, self._timeline, self._ticker = plan, timeline, ticker
        self._availability, self._sink, self._present = availability, sink, present

    def take(
        self,
        feed: Feed,
        time: float | None,
        values: Values,
        message: Incoming,
        is_first: bool = False,
    ) -> None:
        if message.late and time is None:
            self._sink.report(message.topic, "late", "newer readings came first, so it is left out")
            return
        feed.ended, clock = False, self._timeline.clock_of(feed)
        # Where devices share a topic, its many messages may be few of each.
        is_spread = (
            self._present.is_guess and time is None and not self._plan.sources[0].stream_fields
        )
        for column, value in enumerate(values):
            if value is not None:
                held = clock.held[column]
                held.is_reliable = message.packet_id > 0
                if is_spread:
                    held.guess_lasts = min(self._present.guess_lasts, held.guess_lasts)
        if feed.gone or self._availability.gateways_gone:
            values, unvouched = self._split(feed, values)
            # What was retained before we knew the device is its last word, and no sign of life.
            if has_evidence(unvouched) and not (message.retain and is_first):
                clock.unvouched.append((self._present.arrival, time, unvouched))
                self._leave_out(feed, clock, len(clock.unvouched) - _MOST_UNVOUCHED)
            if self._availability.is_gone(feed):
                self._availability.set(feed, False)
            if all(value is None for value in values):
                return
        if trouble := self._timeline.admit(feed, time, values, message.retain):
            self._sink.report(message.topic, *trouble)

    def _split(self, feed: Feed, values: Values) -> tuple[Values, Values]:
        """Those of the inputs that are there, and those of the others."""
        gone = [self._plan.fields[name] for name in self._availability.inputs_gone(feed)]
        pairs = [
            (None, v) if f in gone else (v, None)
            for v, f in zip(values, self._plan.columns, strict=True)
        ]
        return [there for there, _ in pairs], [other for _, other in pairs]

    def confirm(self, feed: Feed, values: Values, message: Incoming) -> None:
        """The broker still retains our newest reading, so we have missed no change."""
        if feed.is_online is not False:
            for held, value in zip(feed.clock.held if feed.clock else (), values, strict=False):
                if value is not None:
                    held.trusted_until = math.inf
        elif not feed.ended and self._present.gap is not None:  # It may be back, with no news.
            pairs = zip(values, self._plan.columns, strict=True)
            lasting = [value if column.hold == math.inf else None for value, column in pairs]
            if has_evidence(lasting):
                self.take(feed, None, lasting, message)

    def doubt(self, feed: Feed, lost: Lost, since: float) -> None:
        """We may have missed a change since then, so what is held is trusted only for a while."""
        clock, gap = self._timeline.clock_of(feed), self._present.gap
        self._timeline.release(feed, clock)
        until, offset = since + self._availability.stale_after(feed), clock.offset or 0.0
        for held in clock.held:
            if lost == Lost.ANYTHING or not held.is_reliable:
                held.trusted_until = min(held.trusted_until, until + offset)
                clock.guessed_until = gap.end + offset if gap else clock.guessed_until

    def lose(self, feed: Feed, inputs: list[str], long_gone: bool) -> None:
        """These inputs' device is offline. If `long_gone`, it left before we heard of it."""
        clock = self._timeline.clock_of(feed)
        time = self._timeline.catch_up(feed, clock, long_gone)
        for held in (
            held for name in inputs for held in clock.held[self._plan.fields[name].columns]
        ):
            held.until = min(held.until, time)
            if long_gone and feed.is_online is None:  # so its retained reading was its last word
                held.count = 0
        if self._availability.is_gone(feed):
            self._ticker.finish(feed, clock)
            self._ticker.stop(feed, clock)

    def regain(self, feed: Feed, message: Incoming) -> None:
        """A device says that it is online. Only a reading can bring the stream back."""
        clock, present = self._timeline.clock_of(feed), self._present
        if not present.is_guess:  # The times that we guess say nothing of how soon it followed.
            self.expire(feed, clock, present.arrival)
        unvouched, clock.unvouched = clock.unvouched, []
        for _, time, values in unvouched:
            pairs = zip(clock.held, values, strict=True)
            qos = int(all(held.is_reliable for held, value in pairs if value is not None))
            self.take(feed, time, values, Incoming(message.topic, b"", True, packet_id=qos))

    def due(self, clock: Clock) -> float:
        """For a stream with readings that its device has not vouched for."""
        return clock.unvouched[0][0] + _UNVOUCHED_SECONDS

    def expire(self, feed: Feed, clock: Clock, now: float) -> None:
        self._leave_out(
            feed, clock, sum(at + _UNVOUCHED_SECONDS <= now for at, *_ in clock.unvouched)
        )

    def _leave_out(self, feed: Feed, clock: Clock, count: int) -> None:
        topic = self._plan.sources[0].topic.replace("{stream}", feed.name)
        for _ in range(count):
            del clock.unvouched[0]
            self._sink.report(
                topic, "offline", "a reading came while availability_topic said offline"
            )
