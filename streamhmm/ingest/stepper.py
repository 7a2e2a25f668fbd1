"""One decoder's way from a message to steps."""

import math
from collections.abc import Callable
from typing import Any

import msgspec

from streamhmm.errors import InputError, quoted
from streamhmm.ingest.availability import is_available
from streamhmm.ingest.backlog import Backlog
from streamhmm.ingest.feed import Feed, Feeds
from streamhmm.ingest.plan import Plan
from streamhmm.ingest.readings import PayloadReader, Reading
from streamhmm.ingest.repeats import IdCounter, is_repeated_retained, remember
from streamhmm.ingest.routes import Route, Source
from streamhmm.ingest.steps import Batch, Sink
from streamhmm.ingest.timeline import Timeline
from streamhmm.ingest.timers import Timers, on_grid
from streamhmm.protocol.messages import Incoming
from streamhmm.protocol.topics import DEFAULT_STREAM, stream_name
from streamhmm.times import parse_time

Handler = Callable[[Any, Any, Incoming], None]  # takes a detail, the topic's stream, the message


class Present(msgspec.Struct):
    """Where in time a dispatcher and all its steppers are."""

    now: float = 0.0
    backlog: Backlog = msgspec.field(default_factory=Backlog)


class TooManyStreams(InputError):
    """There is no room for another."""


class Stepper:
    def __init__(self, plan: Plan, feeds: Feeds[Any], sink: Sink, present: Present) -> None:
        self.plan, self.feeds, self._sink, self._present = plan, feeds, sink, present
        self.batch, self.timers = Batch(sink), Timers()
        self.timeline = Timeline(plan, self.batch, feeds)
        self._handlers = self._take, self._take_bare  # bound once, and not for every topic

    def handler(self, route: Route) -> tuple[Handler, object]:
        if route.kind == "reading":
            reader = self.plan.readers[route.pattern]
            return self._handlers[reader.is_bare and not self.plan.needs_clock], reader
        if route.kind == "availability":
            return self._take_availability, route.pattern
        return self._take_command, None

    def fail(self, topic: str, error: Exception) -> None:
        """Any error costs only its message, or the journal would bring it back at every start."""
        if isinstance(error, InputError):
            kind = "max_streams" if isinstance(error, TooManyStreams) else "invalid"
            self._sink.report(topic, kind, str(error))
        else:
            self._sink.report(topic, "internal", quoted(error))

    def _take_bare(self, reader: PayloadReader, level: str | None, message: Incoming) -> None:
        """The commonest case: plain values, each a step at once."""
        if values := None if message.retain else reader.bare(message.payload):
            feed = self.feeds.change(DEFAULT_STREAM if level is None else level)
            is_repeated_retained(feed.seen, message.topic, message.payload, False, False)
            self.batch.add_run(feed, self._present.now, values)
        else:
            self._take(reader, level, message)

    def _take(self, reader: PayloadReader, level: str | None, message: Incoming) -> None:
        is_old: dict[str, bool] = {}
        is_repeat, is_level = False, self.plan.settings.tick is not None
        for reading in reader.read(message.payload):
            try:
                if isinstance(reading, InputError):
                    raise reading
                name = stream_name(level, reading.stream)
                time = self._time_of(reading, reader.source, name)
                feed = self.feeds.change(name)
                if name not in is_old:
                    is_old[name] = is_repeated_retained(
                        feed.seen, message.topic, message.payload, message.retain, is_level
                    )
                if not reading.shares_id:
                    is_repeat = self._is_repeat(feed, reading, message)
                if is_repeat or is_old[name]:
                    self._sink.count("duplicates")
                else:
                    self._admit(feed, time, reading, message)
            except InputError as error:
                self.fail(message.topic, error)
        self.batch.end_run()

    def _time_of(self, reading: Reading, source: Source, name: str) -> float | None:
        if reading.time is None:
            return None
        feed = self.feeds.find(name)
        newest = feed.clock.newest if feed is not None and feed.clock else -math.inf
        try:
            return parse_time(
                reading.time, source.zone, newest if newest > 0 else self._present.now
            )
        except InputError as error:
            raise InputError(f"{source.time_field}: {error}") from None

    def _is_repeat(self, feed: Feed, reading: Reading, message: Incoming) -> bool:
        if reading.id is None:
            return False
        counters = feed.counters = feed.counters or {}
        if message.topic not in counters:
            remember(counters, message.topic, IdCounter(reading.id - 1, list(self.plan.fields)))
        in_backlog = self._present.now < self._present.backlog.over_at  # where brokers repeat
        certain = message.duplicate or message.retain or reading.time is not None or in_backlog
        counter, fields = counters[message.topic], self.plan.fields
        values = [
            value for name in counter.inputs for value in reading.values[fields[name].columns]
        ]
        skipped = counter.admit(reading.id, ascii((values, reading.time)).encode(), certain)
        self._sink.count("gaps", skipped or 0)
        return skipped is None

    def _admit(self, feed: Feed, time: float | None, reading: Reading, message: Incoming) -> None:
        values, now, backlog = reading.values, self._present.now, self._present.backlog
        if not self.plan.needs_clock:
            self.batch.add(feed, now, values)
            return
        for name, field in self.plan.fields.items() if feed.offline else ():
            if feed.offline and name in feed.offline and values[field.columns.start] is not None:
                if message.retain:  # a dead device's last word
                    values[field.columns] = [None] * field.input.width
                else:
                    feed.offline.remove(name)
        if now < backlog.over_at and self.timeline.has_waited(feed, time, now):
            backlog.goes_on(now)
        if trouble := self.timeline.admit(feed, time, values, now, message.retain):
            self._sink.report(message.topic, *trouble)
        self.schedule(feed)

    def _take_availability(self, pattern: str, level: str | None, message: Incoming) -> None:
        if (available := is_available(message.payload)) is None:
            return
        if level is None and self.plan.sources[0].names_streams:
            # Only those that are ticking, since which others are in memory depends on restarts.
            live = self.feeds.live.values()
            names = [feed.name for feed in live if feed.clock and feed.clock.is_running]
        else:
            names = [stream_name(level, None)]
        inputs = [
            n for n, f in self.plan.fields.items() if f.settings.availability_topic == pattern
        ]
        columns = [
            n for n, f in enumerate(self.plan.columns) if f.settings.availability_topic == pattern
        ]
        for name in names:
            if available and self.feeds.find(name) is None:
                continue
            feed = self.feeds.change(name)
            others = [input for input in feed.offline or [] if input not in inputs]
            feed.offline = others if available else others + inputs
            if not available:
                self.timeline.end_holds(feed, columns, self._present.now, message.retain)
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
        if feed.clock is not None:
            self.timers.set(feed.name, self.timeline.due(feed.clock))

    def _due(self, name: str) -> float:
        feed = self.feeds.live.get(name)
        return self.timeline.due(feed.clock) if feed is not None and feed.clock else math.inf

    def advance(self) -> None:
        """Take the steps that have fallen due, or the first part: ticks, readings that waited."""
        now = on_grid(self._present.now)
        for name in self.timers.take(now, self._due):
            try:
                self.timeline.advance(feed := self.feeds.change(name), now)
                self.schedule(feed)
            except Exception as error:
                self.fail(name, error)

    def set_back(self) -> None:
        """Our own clock went backwards, and nothing should wait for it to come round again."""
        for feed in self.feeds.everyone():
            if feed.clock is not None:
                self.timeline.set_back(self.feeds.change(feed.name), self._present.now)
                self.schedule(feed)

    def finish(self) -> None:
        """There are no more messages: take the steps up to now, and close every stream."""
        for feed in (feeds := self.feeds.everyone()):
            self.timeline.stop_waiting(feed, self._present.now)
        self.close(feeds)

    def close(self, feeds: list[Feed]) -> None:
        for feed in feeds:
            self.timeline.close(feed)
        self.batch.flush()
        for feed in feeds:
            self._sink.close(feed)
