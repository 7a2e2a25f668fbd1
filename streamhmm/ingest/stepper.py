"""One decoder's way from a message to steps."""

import math
from collections.abc import Callable
from typing import Any

from streamhmm.errors import InputError, quoted
from streamhmm.ingest.availability import Availability, says_online
from streamhmm.ingest.feed import Feed, Feeds
from streamhmm.ingest.fields import Values, has_evidence
from streamhmm.ingest.holder import Holder
from streamhmm.ingest.holds import Held
from streamhmm.ingest.plan import Plan
from streamhmm.ingest.present import Lost, Present
from streamhmm.ingest.readings import PayloadReader, Reading
from streamhmm.ingest.repeats import IdCounter, News, is_said_again, note_message, remember
from streamhmm.ingest.routes import Route, Source
from streamhmm.ingest.steps import Batch, Mark, Sink
from streamhmm.ingest.ticker import Ticker
from streamhmm.ingest.timeline import Timeline
from streamhmm.ingest.timers import Timers, on_grid
from streamhmm.protocol.messages import Incoming
from streamhmm.protocol.topics import DEFAULT_STREAM, stream_name
from streamhmm.times import parse_time

Handler = Callable[[Any, Any, Incoming], None]  # takes a detail, the topic's stream, the message


class TooManyStreams(InputError):
    """There is no room for another."""


class Stepper:
    def __init__(self, plan: Plan, feeds: Feeds[Any], sink: Sink, present: Present) -> None:
        self.plan, self.feeds, self._sink, self._present = plan, feeds, sink, present
        self.batch, self.timers = Batch(sink), Timers()
        self.availability = Availability(plan, self.batch, present)
        ticker = Ticker(plan, self.batch, feeds, self.availability, present)
        self._ticker = ticker if plan.settings.tick else None
        self.timeline = Timeline(plan, self.batch, self._ticker, present)
        self._holder = self._ticker and Holder(
            plan, self.timeline, ticker, self.availability, sink, present
        )
        self._handlers = self._take, self._take_bare  # bound once, and not for every topic

    def handler(self, route: Route) -> tuple[Handler, object]:
        if route.kind == "reading":
            reader = self.plan.readers[route.pattern]
            return self._handlers[reader.is_bare and not self.plan.needs_clock], reader
        if route.kind == "availability":
            return self._take_availability, route
        return self._take_command, None

    def fail(self, topic: str, error: Exception) -> None:
        """Any error costs only its message, or the journal would bring it back at every start."""
        if isinstance(error, InputError):
            kind = "max_streams" if isinstance(error, TooManyStreams) else "invalid"
            self._sink.report(topic, kind, str(error))
        else:
            self._sink.report(topic, "internal", quoted(error))

    def _take_bare(self, reader: PayloadReader, level: str | None, message: Incoming) -> None:
        """The commonest case: plain values from a stream that is online, each a step at once."""
        present = self._present
        is_usual = not (message.retain or message.late or present.is_guess)
        values = reader.bare(message.payload) if is_usual else None
        if not values or len(values) > self.batch.most_rows or values[0] != values[0]:
            self._take(reader, level, message)
            return
        feed = self.feeds.change(DEFAULT_STREAM if level is None else level)
        note_message(feed.seen, message)
        self.availability.hear(feed)
        if feed.ended or not feed.is_online:
            feed.ended = False
            self.availability.note_live_reading(feed)
            self.availability.review(feed)
            self.schedule(feed)
        self.batch.add_run(feed, present.arrival, values)

    def _take(self, reader: PayloadReader, level: str | None, message: Incoming) -> None:
        news: dict[str, News] = {}
        readings = reader.read(message.payload) if message.payload else self._cleared(reader, level)
        is_repeat, holder = False, self._holder
        for reading in readings:
            try:
                if isinstance(reading, InputError):
                    raise reading
                name = stream_name(level, reading.stream)
                time = self._time_of(reading, reader.source, name)
                feed = self.feeds.change(name)
                if name not in news:
                    news[name] = self._news(feed, message, time)
                if not reading.shares_id:
                    is_repeat = self._is_repeat(feed, reading, message)
                if is_repeat or news[name] in ("same", "older"):
                    self._sink.count("duplicates")
                    if holder and news[name] == "same":
                        holder.confirm(feed, reading.values, message)
                elif holder:
                    holder.take(feed, time, reading.values, message, news[name] == "first")
                else:
                    self._step(feed, time, reading.values, message)
                self.schedule(feed)
            except InputError as error:
                self.fail(message.topic, error)
        self.batch.end_run()

    def _news(self, feed: Feed, message: Incoming, time: float | None) -> News:
        # The same words with the same time are a gateway's cache, and no sign of life.
        if time is not None and feed.is_online is False and is_said_again(feed.seen, message):
            return "older"
        if not message.retain and (feed.back or self.availability.gateways_back):
            self.availability.note_live_reading(feed)
        missed = self._holder is not None and self._present.gap is not None
        is_heard = message.retain and self._present.has_heard(message)
        return note_message(feed.seen, message, missed, is_heard)

    def _cleared(self, reader: PayloadReader, level: str | None) -> list[Reading]:
        """An empty payload is how some gateways take a value back, so it ends the topic's holds."""
        feed = None if reader.source.stream_fields else self.feeds.find(stream_name(level, None))
        if feed is None or not feed.is_busy or not self._ticker:
            return []
        mine = [self.plan.fields[name] for name in reader.source.inputs]
        return [Reading([math.nan if field in mine else None for field in self.plan.columns])]

    def _time_of(self, reading: Reading, source: Source, name: str) -> float | None:
        if reading.time is None:
            return None
        feed = self.feeds.find(name)
        newest = feed.clock.newest if feed is not None and feed.clock else -math.inf
        near = newest if newest > 0 else self._present.now
        try:
            return parse_time(reading.time, source.zone, near)
        except InputError as error:
            raise InputError(f"{source.time_field}: {error}") from None

    def _is_repeat(self, feed: Feed, reading: Reading, message: Incoming) -> bool:
        if reading.id is None:
            return False
        counters, fields = feed.counters or {}, self.plan.fields
        if message.topic not in counters:
            remember(counters, message.topic, IdCounter(reading.id - 1, list(fields)))
        feed.counters, counter = counters, counters[message.topic]
        certain = message.duplicate or message.retain or reading.time is not None
        certain |= self._present.is_guess and not counter.is_stuck  # some brokers repeat a backlog
        values = [each for name in counter.inputs for each in reading.values[fields[name].columns]]
        skipped = counter.admit(reading.id, ascii((values, reading.time)).encode(), certain)
        self._sink.count("gaps", skipped or 0)
        return skipped is None

    def _step(self, feed: Feed, time: float | None, values: Values, message: Incoming) -> None:
        """Without a tick, each reading is a step, whatever is said of its device."""
        present, feed.ended = self._present, False
        if has_evidence(values):
            age = max(0.0, present.now - time) if message.retain and time else 0.0
            self.availability.hear(feed, age)
        if not feed.is_online:
            self.availability.review(feed)
        if not self.plan.needs_clock:
            marks = Mark.LATE | Mark.GUESSED if message.late else Mark.GUESSED * present.is_guess
            self.batch.add(feed, present.arrival, values, marks)
        elif trouble := self.timeline.admit(feed, time, values, message.retain):
            self._sink.report(message.topic, *trouble)

    def _take_availability(self, route: Route, level: str | None, message: Incoming) -> None:
        inputs = self.plan.availability[route.pattern]
        words = [word for name in inputs for word in self.plan.settings.inputs[name].offline_words]
        if (is_online := says_online(message.payload, words)) is None:
            return
        if level is None:
            gone, back = self.availability.gateways_gone, self.availability.gateways_back
            if self.availability.note(gone, back, route.pattern, is_online, message):
                for name in sorted(feed.name for feed in self.feeds.everyone()):
                    self._follow(self.feeds.change(name), inputs, is_online, message)
            return
        names = [level] if not is_online or self.feeds.find(level) else []
        if (source := self.plan.sources[0]).stream_fields and source.pattern.level is not None:
            names = sorted(f.name for f in self.feeds.everyone() if f.name.startswith(f"{level}-"))
        for feed in map(self.feeds.change, names):
            feed.gone, feed.back = gone, back = feed.gone or [], feed.back or []
            if self.availability.note(gone, back, route.pattern, is_online, message):
                self._follow(feed, inputs, is_online, message)

    def _follow(self, feed: Feed, inputs: list[str], is_online: bool, message: Incoming) -> None:
        if self._holder and feed.clock and is_online:
            self._holder.regain(feed, message)
        elif self._holder and feed.clock:
            self._holder.lose(feed, inputs, long_gone=message.retain)
        elif feed.seen and not (self._holder and is_online):
            self.availability.review(feed)
        self.schedule(feed)

    def _take_command(self, _: None, name: str, message: Incoming) -> None:
        command = message.payload[:100].strip(b' \t\r\n"').lower()
        if message.retain or not command:  # a retained one would come again at every connection
            return
        if command.startswith(b"ping"):
            self._sink.ping(command.removeprefix(b"ping").strip().decode(errors="replace"))
        elif command != b"end":
            text = message.payload[:100].decode(errors="replace")
            raise InputError(f"unknown command {quoted(text)}; expected end or ping")
        elif (feed := self.feeds.find(name)) is not None:
            self.close([feed])

    def schedule(self, feed: Feed) -> None:
        """Call this after any change to a stream."""
        self.timers.set(feed.name, self.due(feed))
        if (feed.ended or not feed.is_online) and feed.is_spare:
            self.feeds.note_spare(feed.name)

    def due(self, feed: Feed | None) -> float:
        if feed is None:
            return math.inf
        due = self.timeline.due(feed)
        if self._holder is None or due == math.inf:
            due = min(due, self.availability.due(feed))
        if self._holder and feed.clock and feed.clock.unvouched:
            due = min(due, self._holder.due(feed.clock))
        return due

    def begin_turn(self) -> None:
        if self._ticker:
            self._ticker.begin_turn()

    def advance(self) -> None:
        """Do what has fallen due, or the first part: ticks, readings that waited, silences."""
        now, feeds = on_grid(self._present.now), self.feeds
        for name in self.timers.take(now, lambda name: self.due(feeds.find(name))):
            try:
                self.timeline.advance(feed := feeds.change(name), now)
                if self._holder and feed.clock and feed.clock.unvouched:
                    self._holder.expire(feed, feed.clock, now)
                if feed.is_online and not (self._ticker and feed.is_busy):
                    self.availability.review(feed)
                self.schedule(feed)
            except Exception as error:
                self.fail(name, error)

    def doubt(self, lost: Lost, since: float, only_guessed: bool) -> None:
        for feed in list(self.feeds.live.values()):
            if self._holder and feed.is_busy and (feed.clock.is_guess or not only_guessed):
                self._holder.doubt(self.feeds.change(feed.name), lost, since)

    def drop_waiting(self) -> None:
        for feed in self.feeds.everyone():
            if clock := self.feeds.change(feed.name).clock:
                clock.held, clock.waiting = tuple(Held() for _ in clock.held), []
                clock.unvouched = []
                self.schedule(feed)

    def set_clock(self, by: float) -> None:
        for feed in self.feeds.everyone():
            self._sink.set_clock(
                self.feeds.change(feed.name), by, self.timeline.set_clock(feed, by)
            )
            self.schedule(feed)

    def finish(self) -> None:
        """There are no more messages: take the steps up to now, and close every stream."""
        for feed in (feeds := self.feeds.everyone()):
            self.timeline.stop_waiting(feed, self._present.now)
        self.close(feeds)

    def stop_clocks(self, feeds: list[Feed]) -> None:
        """Take every reading that is still waiting."""
        for feed in feeds:
            self.timeline.close(self.feeds.change(feed.name))
            if self._ticker and feed.is_online:
                feed.heard_at = self._present.listened
        self.batch.flush()

    def close(self, feeds: list[Feed]) -> None:
        self.stop_clocks(feeds)
        for feed in feeds:
            self._sink.end_episode(feed)
            feed.ended = True
            self.schedule(feed)
