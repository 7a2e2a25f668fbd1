"""What a daemon would publish for a recording, as lines of JSON."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

import msgspec

from streamhmm.config.setup import Setup
from streamhmm.engine import offline
from streamhmm.engine.engine import Engine
from streamhmm.engine.outlet import Observer
from streamhmm.wire.messages import Incoming
from streamhmm.wire.results import Error


class _Line(msgspec.Struct, gc=False):
    topic: str
    payload: msgspec.Raw


class Backtest(Observer):
    """After `run`, the engine's outlet has the counts."""

    def __init__(self, setup: Setup) -> None:
        self.engine = Engine(setup)
        self.engine.observers.append(self)
        self.messages = 0
        self.first_topic: str | None = None
        self.first_errors: dict[tuple[str, str], Error] = {}  # by decoder and kind

    def run(self, recording: Iterable[tuple[float, Incoming]], target: BinaryIO) -> None:
        encode = msgspec.json.Encoder().encode_lines
        for results in offline.run(self.engine, self._counted(recording)):
            if results:
                # An empty payload clears a retained message.
                lines = [_Line(r.topic, msgspec.Raw(r.payload or b"null")) for r in results]
                target.write(encode(lines))
        target.flush()

    def reported(self, error: Error) -> None:
        self.first_errors.setdefault((error.decoder, error.kind), error)

    def _counted(
        self, recording: Iterable[tuple[float, Incoming]]
    ) -> Iterator[tuple[float, Incoming]]:
        for self.messages, arrival in enumerate(recording, 1):
            self.first_topic = self.first_topic or arrival[1].topic
            yield arrival
