"""One decoder at work: its streams, from a message's bytes to a batch of steps."""

import math
from collections.abc import Callable

from streamhmm.config.setup import DecoderSetup, Source
from streamhmm.engine.alarms import Alarms, on_grid
from streamhmm.engine.batch import Batch
from streamhmm.engine.outlet import Outlet
from streamhmm.engine.publisher import Publisher
from streamhmm.engine.repeats import Counter, is_old_news
from streamhmm.engine.roster import Archive, Roster
from streamhmm.engine.stream import Stream
from streamhmm.engine.timeline import Timeline
from streamhmm.errors import InputError, quoted
from streamhmm.ingest.readings import Reading, is_available
from streamhmm.protocol.messages import Incoming
from streamhmm.protocol.topics import DEFAULT_STREAM, MAX_NAME_LENGTH, stream_name
from streamhmm.times import parse_time

_MOST_COUNTERS = 64


class Refused(InputError):
    """There is no room for another stream."""


class Track:
    def __init__(
        self, setup: DecoderSetup, outlet: Outlet, archive: Archive | None, admit: Callable[[], int]
    ) -> None:
        """`admit` makes room for a new stream and returns its first episode, or raises."""
        self.setup, self._outlet, self._admit = setup, outlet, admit
        self.bank = setup.model.bank(setup.config.max_window)
        self.roster = Roster(setup.name, self.bank, archive)
        self.alarms = Alarms()
        self.publisher = Publisher(setup, self.bank, self.alarms, outlet)
        self._batch = Batch()
        self.timeline = Timeline(setup, self._batch, self._break_off, self.roster.__len__)
        self._handlers = self._take, self._take_bare  # bound once, and not for every topic

    def handler(self, source: Source) -> Callable[[Source, str | None, Incoming], None]:
        return self._handlers[source.reader.is_bare and not self.timeline.is_needed]

    def _take_bare(self, source: Source, level: str | None, message: Incoming) -> None:
        """The commonest case: plain values, each a step at once."""
        values = None if message.retain else source.reader.bare(message.payload)
        if values:
            stream = self._stream(DEFAULT_STREAM if level is None else level)
            is_old_news(stream.seen, message.topic, message.payload, False, False)
            self._batch.add_run(stream, self._outlet.now, values)
        else:
            self._take(source, level, message)

    def _take(self, source: Source, level: str | None, message: Incoming) -> None:
        old_news: dict[str, bool] = {}
        is_repeat = False
        for reading in source.reader.read(message.payload):
            try:
                if isinstance(reading, InputError):
                    raise reading
                name = stream_name(level, reading.stream)
                time = self._time_of(reading, source, name)
                stream = self._stream(name)
                if name not in old_news:
                    is_level = self.setup.config.tick is not None
                    old_news[name] = is_old_news(
                        stream.seen, message.topic, message.payload, message.retain, is_level
                    )
                if not reading.shares_id:
                    is_repeat = self._is_repeat(stream, reading, message)
                if is_repeat or old_news[name]:
                    self._outlet.counts[self.setup.name, "duplicates"] += 1
                else:
                    self._admit_reading(stream, time, reading, message)
            except InputError as error:
                self.reject(message, error)
        self._batch.end_run()

    def _time_of(self, reading: Reading, source: Source, name: str) -> float | None:
        if reading.time is None:
            return None
        stream = self.roster.find(name)
        newest = max(stream.clock.newest) if stream is not None and stream.clock else -math.inf
        try:
            return parse_time(reading.time, source.zone, newest if newest > 0 else self._outlet.now)
        except InputError as error:
            raise InputError(f"{source.time_field}: {error}") from None

    def _is_repeat(self, stream: Stream, reading: Reading, message: Incoming) -> bool:
        if reading.id is None:
            return False
        counters = stream.counters = stream.counters or {}
        if message.topic not in counters:
            if len(counters) >= _MOST_COUNTERS:
                del counters[next(iter(counters))]
            counters[message.topic] = Counter(last=reading.id - 1)
        content = ascii((reading.values, reading.time)).encode()
        certain = message.duplicate or message.retain or reading.time is not None
        skipped = counters[message.topic].admit(reading.id, content, certain)
        self._outlet.counts[self.setup.name, "gaps"] += skipped or 0
        return skipped is None

    def _admit_reading(
        self, stream: Stream, time: float | None, reading: Reading, message: Incoming
    ) -> None:
        values, now = reading.values, self._outlet.now
        if not self.timeline.is_needed:
            self._batch.add(stream, now, values)
            return
        if stream.offline and message.retain:  # a dead device's last word
            values = [None if column in stream.offline else v for column, v in enumerate(values)]
        elif stream.offline:
            stream.offline = [column for column in stream.offline if values[column] is None]
        if trouble := self.timeline.admit(stream, time, values, now, message.retain):
            self._outlet.report(self.setup.name, message.topic, *trouble)
        self.schedule(stream)

    def take_availability(self, columns: list[int], level: str | None, message: Incoming) -> None:
        if (available := is_available(message.payload)) is None:
            return
        if level is None and self.setup.sources[0].names_streams:
            # Only those that are ticking, since which others are in memory depends on restarts.
            live = self.roster.live.values()
            names = [stream.name for stream in live if stream.clock and stream.clock.is_running]
        else:
            names = [stream_name(level, None)]
        for name in names:
            if available and self.roster.find(name) is None:
                continue
            stream = self._stream(name)
            others = [column for column in stream.offline or [] if column not in columns]
            stream.offline = others if available else others + columns
            if not available:
                self.timeline.end_holds(stream, columns, self._outlet.now, message.retain)
                self.schedule(stream)

    def take_command(self, _: None, name: str, message: Incoming) -> None:
        command = message.payload[:100].strip(b' \t\r\n"').lower()
        if message.retain or not command:  # a retained one would come again at every connection
            return
        if command.startswith(b"ping"):
            self._outlet.pong(command.removeprefix(b"ping").strip().decode(errors="replace"))
            return
        if command != b"end":
            text = message.payload[:100].decode(errors="replace")
            raise InputError(f"unknown command {quoted(text)}; expected end or ping")
        if (stream := self.roster.find(name)) is not None:
            self.end([stream])

    def reject(self, message: Incoming, error: InputError) -> None:
        kind = "max_streams" if isinstance(error, Refused) else "invalid"
        self._outlet.report(self.setup.name, message.topic, kind, str(error))

    def _stream(self, name: str) -> Stream:
        """The stream of this name, about to change."""
        roster = self.roster
        if (stream := roster.live.get(name)) is None and (stream := roster.find(name)) is None:
            if len(name) > MAX_NAME_LENGTH:
                raise InputError(f"the stream's name is longer than {MAX_NAME_LENGTH} characters")
            stream = Stream(name, self._admit(), self._outlet.now)
            stream.slot = self.bank.open()
            roster.add(stream)
        if stream.ended:
            stream.ended = False
            roster.ended[name] = False
        roster.changed[name] = stream
        return stream

    def schedule(self, stream: Stream) -> None:
        self.alarms.set(stream, self._due(stream))

    def _due(self, stream: Stream) -> float:
        due = self.timeline.due(stream.clock) if stream.clock is not None else math.inf
        return due if due < stream.trace_due else stream.trace_due

    def advance(self) -> None:
        """Do what has fallen due, or the first part: ticks, readings that waited, tracebacks."""
        now = on_grid(self._outlet.now)
        streams = self.alarms.ring(now, self._due)
        for stream in streams:
            self.roster.changed[stream.name] = stream
            self.timeline.advance(stream, now)
        self.flush()
        for stream in streams:
            if stream.trace_due <= now:
                self.publisher.traceback(stream)
            self.schedule(stream)

    def set_back(self) -> None:
        """Our own clock went backwards, and nothing should wait for it to come round again."""
        for stream in self.roster.everyone():
            self.roster.changed[stream.name] = stream
            self.timeline.set_back(stream, self._outlet.now)
            stream.trace_due = (
                min(stream.trace_due, self._outlet.now) if stream.untraced else math.inf
            )
            self.schedule(stream)

    def end(self, streams: list[Stream]) -> None:
        for stream in streams:
            self.timeline.close(stream)
        self.flush()
        for stream in streams:
            self.publisher.end(stream)
            stream.ended = True
            self.roster.add(stream)

    def _break_off(self, stream: Stream) -> None:
        self.flush()
        self.publisher.end(stream)

    def flush(self) -> None:
        if not self._batch:
            return
        rows = self._batch.take()
        steps = self.bank.advance(rows.slots, self.setup.model.evidence(rows.values), rows.times)
        for observer in self._outlet.observers:
            observer.stepped(self.setup, rows, steps)
        self.publisher.steps(rows, steps)
