"""Steps that wait to go through the kernels together."""

from typing import NamedTuple

import numpy as np

from streamhmm.arrays import Floats, Indices
from streamhmm.engine.stream import Stream
from streamhmm.ingest.readings import Values


class Rows(NamedTuple):
    """A run is the next `counts[i]` rows, all of `streams[i]` and from one message."""

    streams: list[Stream]
    counts: list[int]
    slots: Indices
    times: Floats
    values: Floats  # (rows, width) encoded, NaN for missing


class Batch:
    def __init__(self) -> None:
        self._streams: list[Stream] = []
        self._counts: list[int] = []
        self._times: list[float] = []
        self._values: Values = []
        self._open: Stream | None = None

    def __bool__(self) -> bool:
        return bool(self._streams)

    def add(self, stream: Stream, time: float, values: Values) -> None:
        """One step, which joins the stream's run if no `end_run` came between."""
        if stream is self._open:
            self._counts[-1] += 1
        else:
            self._open = stream
            self._streams.append(stream)
            self._counts.append(1)
        self._times.append(time)
        self._values += values

    def end_run(self) -> None:
        self._open = None

    def add_run(self, stream: Stream, time: float, values: list[float]) -> None:
        """A step for each value, where the model has one column."""
        self._open = None
        self._streams.append(stream)
        self._counts.append(len(values))
        self._times += [time] * len(values)
        self._values += values

    def take(self) -> Rows:
        slots = np.array([stream.slot for stream in self._streams], np.intp)
        if len(slots) < len(self._times):
            slots = slots.repeat(self._counts)
        values = np.array(self._values, np.float64).reshape(len(slots), -1)
        rows = Rows(self._streams, self._counts, slots, np.array(self._times, np.float64), values)
        self._streams, self._counts, self._times, self._values, self._open = [], [], [], [], None
        return rows
