"""What a daemon would publish for a recording, as lines of JSON."""

from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import BinaryIO

import msgspec
import numpy as np

from streamhmm.config.setup import DecoderSetup, Setup
from streamhmm.engine import offline
from streamhmm.engine.batch import Rows
from streamhmm.engine.engine import Engine
from streamhmm.engine.outlet import Observer
from streamhmm.inference.bank import Filtered
from streamhmm.protocol.messages import Incoming
from streamhmm.protocol.results import Error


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
        # By decoder, the inputs that have never had a value, each with its first column.
        self.silent = {name: _first_columns(decoder) for name, decoder in setup.decoders.items()}

    def run(self, recording: Iterable[tuple[float, Incoming]], target: BinaryIO) -> None:
        encode = msgspec.json.Encoder().encode_lines
        for results in offline.run(self.engine, self._counted(recording)):
            if results:
                # An empty payload clears a retained message.
                lines = [_Line(r.topic, msgspec.Raw(r.payload or b"null")) for r in results]
                target.write(encode(lines))
        target.flush()

    def stepped(self, decoder: DecoderSetup, rows: Rows, steps: Filtered) -> None:
        if silent := self.silent[decoder.name]:
            self.silent[decoder.name] = {
                name: at for name, at in silent.items() if np.isnan(rows.values[:, at]).all()
            }

    def reported(self, error: Error) -> None:
        self.first_errors.setdefault((error.decoder, error.kind), error)

    def _counted(
        self, recording: Iterable[tuple[float, Incoming]]
    ) -> Iterator[tuple[float, Incoming]]:
        for self.messages, arrival in enumerate(recording, 1):
            self.first_topic = self.first_topic or arrival[1].topic
            yield arrival


def _first_columns(decoder: DecoderSetup) -> dict[str, int]:
    inputs = decoder.model.inputs
    starts = accumulate((input.width for input in inputs.values()), initial=0)
    return dict(zip(inputs, starts, strict=False))
