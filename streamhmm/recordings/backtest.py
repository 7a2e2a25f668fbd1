"""What a daemon would publish for a recording, as lines of JSON."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import msgspec
import numpy as np

from streamhmm.config.setup import DecoderSetup, Setup
from streamhmm.engine.engine import Engine
from streamhmm.inference.bank import Filtered
from streamhmm.ingest.steps import Steps
from streamhmm.outputs.results import Observer
from streamhmm.protocol.messages import Incoming
from streamhmm.protocol.results import Error


class _Published(msgspec.Struct, gc=False):
    topic: str
    payload: msgspec.Raw


class Backtest(Observer):
    """After `run`, the engine's results have the counts."""

    def __init__(self, setup: Setup) -> None:
        self.engine = Engine(setup)
        self.engine.results.observers.append(self)
        self.messages = 0
        self.first_topic: str | None = None
        self.first_errors: dict[tuple[str, str], Error] = {}  # by decoder and kind
        self._topics = setup.topics
        self.outages: Counter[str] = Counter()  # by decoder
        self.first_outages: dict[str, tuple[str, float]] = {}  # the stream, and by when
        # By decoder, the inputs that have never had a value.
        self.silent = {name: list(decoder.plan.fields) for name, decoder in setup.decoders.items()}

    def run(self, recording: Iterable[tuple[float, Incoming]], target: BinaryIO) -> None:
        encode = msgspec.json.Encoder().encode_lines
        for results in self.engine.run(self._counted(recording)):
            if results:
                lines = [_Published(r.topic, _as_json(r.payload)) for r in results]
                target.write(encode(lines))
                for topic in [r.topic for r in results if r.payload == b"offline"]:
                    self._note_outage(topic)
        target.flush()

    def stepped(self, decoder: DecoderSetup, steps: Steps, filtered: Filtered) -> None:
        if silent := self.silent[decoder.name]:
            self.silent[decoder.name] = [
                name
                for name in silent
                if np.isnan(steps.values[:, decoder.plan.fields[name].columns]).all()
            ]

    def reported(self, error: Error) -> None:
        self.first_errors.setdefault((error.decoder, error.kind), error)

    def _note_outage(self, topic: str) -> None:
        if parts := self._topics.split(topic):
            decoder, stream, _ = parts
            self.outages[decoder] += 1
            now = self.engine.runtimes[decoder].outputs.present.now
            self.first_outages.setdefault(decoder, (stream, now))

    def _counted(
        self, recording: Iterable[tuple[float, Incoming]]
    ) -> Iterator[tuple[float, Incoming]]:
        for self.messages, arrival in enumerate(recording, 1):
            self.first_topic = self.first_topic or arrival[1].topic
            yield arrival


def _as_json(payload: bytes) -> msgspec.Raw:
    """An availability is a plain word, and an empty payload clears a retained message."""
    return msgspec.Raw(b'"%b"' % payload if payload[:1].isalpha() else payload or b"null")
