"""The engine: turns in, messages out.

It is deterministic. The same turns on the same records give the same results for every stream,
which is what lets a journal of its inputs stand in for its state.
"""

import math
from collections.abc import Iterable, Iterator

import msgspec

from streamhmm.config.setup import SavedSetup, Setup
from streamhmm.engine.runtime import DecoderRuntime
from streamhmm.engine.stream_table import Activity, Archive, Record
from streamhmm.ingest.dispatcher import Dispatcher
from streamhmm.ingest.present import Present, Turn
from streamhmm.ingest.recorded import turns
from streamhmm.ingest.stepper import TooManyStreams
from streamhmm.outputs.base import Stream
from streamhmm.outputs.errors import ErrorOutput
from streamhmm.outputs.outputs import Outputs
from streamhmm.outputs.results import Results
from streamhmm.protocol.messages import Incoming, Outgoing


class Head(msgspec.Struct):
    """What is stored of an engine besides its streams."""

    setup: SavedSetup
    present: Present
    first_episode: int
    window_bytes: int = 0


class Engine:
    def __init__(
        self, setup: Setup, archive: Archive | None = None, head: Head | None = None
    ) -> None:
        self.setup, self._archive, self.results = setup, archive, Results()
        self.present = head.present if head else Present()
        self._first_episode = head.first_episode if head else 1  # above any forgotten stream's
        self.results.window_bytes = head.window_bytes if head else 0
        self._errors = ErrorOutput(self.results, setup.topics.errors)
        self._removed: list[Record] = []
        self._run({name: self._new_runtime(name) for name in setup.decoders})

    @classmethod
    def resume(cls, head: Head, archive: Archive) -> "Engine":
        """As it was at a checkpoint, under the setup of that time."""
        engine = cls(Setup.restore(head.setup), archive, head)
        for runtime in engine.runtimes.values():
            runtime.load()
        return engine

    @property
    def next_due(self) -> float:
        """When a turn is needed with no message. If very much is due, it stays in the past."""
        tracebacks = [runtime.outputs.path.timers.next for runtime in self.runtimes.values()]
        return min(self._dispatcher.next_due, *tracebacks)

    def process(self, turn: Turn) -> list[Outgoing]:
        self._dispatcher.process(turn)
        for runtime in self.runtimes.values():
            if turn.timers and runtime.outputs.path.timers.next <= turn.now:
                runtime.trace_due(turn.now)
        return self.results.take()

    def run(self, recording: Iterable[tuple[float, Incoming]]) -> Iterator[list[Outgoing]]:
        """What a daemon would publish, with every episode ended at the last message."""
        return map(self.process, turns(self._dispatcher, recording, self))

    def finish(self, now: float) -> None:
        """Take every step that waits, and end every episode."""
        while self.present.gap is not None:
            self.process(Turn(now))
        self.process(Turn(now, is_last=True))

    def drop_waiting(self) -> None:
        """Forget each reading that has a step still to come: in a backlog, in a queue or held."""
        self.present.gap = None
        for runtime in self.runtimes.values():
            runtime.stepper.drop_waiting()

    def introduce(self) -> list[Outgoing]:
        for runtime in self.runtimes.values():
            for stream in runtime.streams.everyone():
                runtime.outputs.introduce(stream)
        return self.results.take()

    def reconfigure(self, setup: Setup) -> list[Outgoing]:
        """Go on under another setup. Make a checkpoint before the next turn."""
        old, runtimes = self.setup, {}
        moved = (old.topics, old.discovery) != (setup.topics, setup.discovery)
        for name, runtime in self.runtimes.items():
            if name not in setup.decoders:
                self._remove(runtime)
            elif old.discovery and old.discovery != setup.discovery:
                for stream in runtime.streams.everyone():
                    self.results.messages += old.discovery.remove(name, stream.name)

        if old.routes.subscriptions() != setup.routes.subscriptions():
            self.present.heard_all_since = math.inf
        self.setup, self._errors.topic = setup, setup.topics.errors
        for name, decoder in setup.decoders.items():
            before = self.runtimes.get(name)
            if before and not moved and decoder.is_same_as(before.setup):
                runtimes[name] = before
                continue
            runtime = runtimes[name] = self._new_runtime(name)
            if before:
                runtime.take_over(before)
            for stream in runtime.streams.live.values():
                (runtime.outputs.announce if moved else runtime.outputs.state.introduce)(stream)
        self._run(runtimes)
        return self.results.take()

    def head(self) -> Head:
        return Head(self.setup.save(), self.present, self._first_episode, self.results.window_bytes)

    def changes(self) -> Iterator[Record]:
        """The records that differ from the archive's. Process nothing until `saved`."""
        yield from self._removed
        for runtime in self.runtimes.values():
            yield from runtime.streams.changes(runtime.stepper.due)

    def saved(self, idle_before: float = -math.inf) -> None:
        """The archive has the changes. Streams with no step since `idle_before` leave memory."""
        self._removed = []
        for runtime in self.runtimes.values():
            runtime.streams.saved(idle_before)

    def _new_runtime(self, name: str) -> DecoderRuntime:
        outputs = Outputs(self.setup, self.setup.decoders[name], self._errors, self.present)
        return DecoderRuntime(outputs, self._archive, self._admit)

    def _run(self, runtimes: dict[str, DecoderRuntime]) -> None:
        self.runtimes, steppers = runtimes, {name: r.stepper for name, r in runtimes.items()}
        self._dispatcher = Dispatcher(self.setup.routes, steppers, self.present, self._announce)

    def _announce(self) -> None:
        for runtime in self.runtimes.values():
            for stream in runtime.streams.everyone():
                runtime.outputs.announce(stream)

    def _admit(self) -> int:
        most = self.setup.settings.max_streams
        if sum([len(runtime.streams) for runtime in self.runtimes.values()]) < most:
            return self._first_episode
        for runtime in self.runtimes.values():
            if (stream := runtime.streams.pop_spare()) is not None:
                runtime.stepper.close([stream])
                self._forget(runtime, stream)
                return self._first_episode
        raise TooManyStreams(
            f"there are already {most} streams; raise max_streams,"
            " or send end to those that are gone"
        )

    def _forget(self, runtime: DecoderRuntime, stream: Stream) -> None:
        if stream.is_online:
            runtime.stepper.availability.set(stream, False)
        runtime.streams.forget(stream)
        self._first_episode = max(self._first_episode, stream.episode)
        if self.setup.discovery:
            self.results.messages += self.setup.discovery.remove(runtime.setup.name, stream.name)

    def _remove(self, runtime: DecoderRuntime) -> None:
        runtime.stepper.close(list(streams := runtime.streams.everyone()))
        for stream in streams:
            self._forget(runtime, stream)
        name = runtime.setup.name
        del self.present.gateways_gone[name], self.present.gateways_back[name]
        self._removed += [
            Record(name, each, Activity.SPARE, None) for each in runtime.streams.changed
        ]
