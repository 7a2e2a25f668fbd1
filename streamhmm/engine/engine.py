"""The engine: messages and times in, messages out.

It is deterministic. The same calls on the same records give the same results for every stream,
which is what lets a journal of its inputs stand in for its state.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from streamhmm.config.setup import Setup
from streamhmm.engine.migration import migrate
from streamhmm.engine.outlet import Observer, Outlet
from streamhmm.engine.roster import Archive, Record, Status
from streamhmm.engine.stream import Stream
from streamhmm.engine.track import Refused, Track
from streamhmm.errors import InputError, quoted
from streamhmm.protocol.filters import matches
from streamhmm.protocol.messages import Incoming, Outgoing
from streamhmm.protocol.topics import Pattern

# A handler, what it needs to know, the stream that the topic names, and whose handler it is.
_Route = tuple[Callable[[Any, Any, Incoming], None], Any, str | None, Track]

_ROUTE_BYTES = 32 << 20  # of topics remembered
_CLOCK_WAS_SET_BACK = 60.0  # seconds; a smaller step back is just waited out


class Head(msgspec.Struct):
    """What is stored of an engine besides its streams."""

    setup: dict[str, Any]
    now: float
    first_episode: int


class Engine:
    def __init__(self, setup: Setup, archive: Archive | None = None) -> None:
        self.outlet = Outlet(setup)
        self._archive = archive
        self._first_episode = 1  # above that of every stream that has been forgotten
        self._removed: list[Record] = []
        self._routes: dict[str, tuple[_Route, ...]] = {}
        self._route_bytes = 0
        self.tracks = {name: self._new_track(name) for name in setup.decoders}

    @classmethod
    def resume(cls, head: Head, archive: Archive) -> "Engine":
        """As it was at a checkpoint, under the setup of that time."""
        engine = cls(Setup.from_table(head.setup), archive)
        engine.outlet.now, engine._first_episode = head.now, head.first_episode
        for track in engine.tracks.values():
            track.roster.resume()
            for stream in track.roster.live.values():
                track.schedule(stream)
        return engine

    @property
    def setup(self) -> Setup:
        return self.outlet.setup

    @property
    def observers(self) -> list[Observer]:
        return self.outlet.observers

    @property
    def next_due(self) -> float:
        """When `process` should be called, even with no message."""
        return min([track.alarms.next for track in self.tracks.values()])

    @property
    def is_behind(self) -> bool:
        """Whether the last call's readings showed, by their times, that a backlog is coming in."""
        return any(track.timeline.is_behind for track in self.tracks.values())

    def process(
        self, messages: Iterable[Incoming], now: float, timers: bool = True
    ) -> list[Outgoing]:
        """Take the messages that have arrived by `now`, and then do what has fallen due.

        Hold `timers` back while a backlog is still coming, so that it lands in the right ticks.
        When very much is due, one call does only a part, and `next_due` stays in the past.
        """
        self._set_time(now)
        for track in self.tracks.values():
            track.timeline.is_behind = False
        routes = self._routes
        for message in messages:
            if (found := routes.get(message.topic)) is None:
                found = self._learn_routes(message.topic)
            for handle, detail, stream, track in found:
                try:
                    handle(detail, stream, message)
                except InputError as error:
                    track.reject(message, error)
                except Exception as error:  # or the journal would bring it back at every start
                    self.outlet.report(track.setup.name, message.topic, "internal", quoted(error))
        for track in self.tracks.values():
            if timers and track.alarms.next <= now:
                track.advance()
            track.flush()
        return self.outlet.take()

    def finish(self) -> list[Outgoing]:
        """There are no more messages: take the steps up to now, and end every episode."""
        for track in self.tracks.values():
            streams = track.roster.everyone()
            for stream in streams:
                track.timeline.stop_waiting(stream, self.outlet.now)
            track.end(streams)
        return self.outlet.take()

    def announce(self) -> list[Outgoing]:
        """All retained messages again, for a broker that has lost them."""
        self._announce()
        return self.outlet.take()

    def reconfigure(self, setup: Setup) -> list[Outgoing]:
        """Go on under another setup. Make a checkpoint before the next call."""
        old, old_tracks = self.setup, self.tracks
        moved = (old.topics, old.discovery) != (setup.topics, setup.discovery)
        for name, track in old_tracks.items():
            if name not in setup.decoders:
                self._remove(track)
            elif old.discovery and old.discovery != setup.discovery:
                for stream in track.roster.everyone():
                    self.outlet.messages += old.discovery.remove(name, stream.name)

        self.outlet.setup, self.tracks = setup, {}
        self._routes.clear()
        for name, decoder in setup.decoders.items():
            before = old_tracks.get(name)
            if before and not moved and before.setup.table == decoder.table:
                self.tracks[name] = before
                continue
            track = self.tracks[name] = self._new_track(name)
            if before:
                migrate(before, track)
            for stream in track.roster.live.values():
                if moved:
                    track.publisher.retained(stream)
                elif stream.state is not None:
                    track.publisher.introduce(stream)
        return self.outlet.take()

    def head(self) -> Head:
        return Head(self.setup.to_table(), self.outlet.now, self._first_episode)

    def changes(self) -> Iterator[Record]:
        """The records that differ from the archive's. Process nothing until `saved`."""
        yield from self._removed
        for track in self.tracks.values():
            yield from track.roster.changes()

    def saved(self, idle_before: float = -math.inf) -> None:
        """The archive has the changes. Streams with no step since `idle_before` leave memory."""
        self._removed = []
        for track in self.tracks.values():
            track.roster.saved(idle_before)

    def _new_track(self, name: str) -> Track:
        return Track(self.setup.decoders[name], self.outlet, self._archive, self._admit)

    def _set_time(self, now: float) -> None:
        before, self.outlet.now = self.outlet.now, now
        if now < before - _CLOCK_WAS_SET_BACK:
            for track in self.tracks.values():
                track.set_back()

    def _learn_routes(self, topic: str) -> tuple[_Route, ...]:
        self._route_bytes += 100 + len(topic)
        if self._route_bytes > _ROUTE_BYTES:
            self._routes.clear()
            self._route_bytes = 0
        found = self._routes[topic] = tuple(self._find_routes(topic))
        return found

    def _find_routes(self, topic: str) -> Iterator[_Route]:
        if (ours := self.setup.topics.split(topic)) is not None:
            decoder, stream, kind = ours
            if kind == "command" and (track := self.tracks.get(decoder)):
                yield track.take_command, None, stream, track
        elif self.setup.discovery and topic == self.setup.discovery.birth:
            yield self._take_birth, None, None, next(iter(self.tracks.values()))
        elif not self.setup.is_output(topic):
            for track in self.tracks.values():
                yield from _input_routes(track, topic)

    def _take_birth(self, _: None, __: None, message: Incoming) -> None:
        if message.payload == b"online" and not message.retain:
            self._announce()

    def _announce(self) -> None:
        for track in self.tracks.values():
            for stream in track.roster.everyone():
                track.publisher.retained(stream)

    def _admit(self) -> int:
        if sum([len(track.roster) for track in self.tracks.values()]) < self.setup.max_streams:
            return self._first_episode
        for track in self.tracks.values():
            if (stream := track.roster.pop_ended()) is not None:
                self._forget(track, stream)
                return self._first_episode
        raise Refused(
            f"there are already {self.setup.max_streams} streams; raise max_streams,"
            " or send end to those that are gone"
        )

    def _forget(self, track: Track, stream: Stream) -> None:
        track.roster.forget(stream)
        self._first_episode = max(self._first_episode, stream.episode)
        if self.setup.discovery:
            self.outlet.messages += self.setup.discovery.remove(track.setup.name, stream.name)

    def _remove(self, track: Track) -> None:
        streams = track.roster.everyone()
        track.end(streams)
        for stream in streams:
            self._forget(track, stream)
        self._removed += [
            Record(track.setup.name, name, Status.ENDED, None) for name in track.roster.changed
        ]


def _input_routes(track: Track, topic: str) -> Iterator[_Route]:
    is_availability = False
    for text, columns in track.setup.availability.items():
        if matches((pattern := Pattern(text)).filter, topic):
            is_availability = True
            yield track.take_availability, columns, pattern.stream_of(topic), track
    for source in [] if is_availability else track.setup.sources:
        if source.takes(topic):
            yield track.handler(source), source, source.pattern.stream_of(topic), track
