"""What ingest gives: steps, in batches, and the events between them."""

from typing import Any, NamedTuple

import numpy as np

from streamhmm.arrays import Floats
from streamhmm.ingest.feed import Feed
from streamhmm.ingest.fields import Values


class Steps(NamedTuple):
    """A run is the next `counts[i]` rows, all of `streams[i]` and from one message."""

    streams: list[Any]  # feeds, of the kind that the table makes
    counts: list[int]
    times: Floats
    values: Floats  # (rows, the plan's columns) encoded, NaN for missing


class Sink:
    """Takes what one decoder's messages come to. Nothing flows back."""

    def take(self, steps: Steps) -> None:
        """Each stream's steps come in order."""

    def end_episode(self, feed: Any) -> None:
        """The stream's next step does not follow on from its last."""

    def close(self, feed: Any) -> None:
        """The same, and no more steps are expected."""

    def ping(self, token: str) -> None: ...

    def count(self, kind: str, amount: int = 1) -> None:
        """Duplicates, or gaps."""

    def report(self, topic: str, kind: str, reason: str) -> None:
        """Trouble with a message."""


class Batch:
    """Steps that wait to go to the sink together."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._streams: list[Feed] = []
        self._counts: list[int] = []
        self._times: list[float] = []
        self._values: Values = []
        self._open: Feed | None = None

    def add(self, feed: Feed, time: float, values: Values) -> None:
        """One step, which joins the stream's run if no `end_run` came between."""
        if feed is self._open:
            self._counts[-1] += 1
        else:
            self._open = feed
            self._streams.append(feed)
            self._counts.append(1)
        self._times.append(time)
        self._values += values

    def end_run(self) -> None:
        self._open = None

    def add_run(self, feed: Feed, time: float, values: list[float]) -> None:
        """A step for each value, where there is one column."""
        self._open = None
        self._streams.append(feed)
        self._counts.append(len(values))
        self._times += [time] * len(values)
        self._values += values

    def end_episode(self, feed: Feed) -> None:
        self.flush()
        self._sink.end_episode(feed)

    def flush(self) -> None:
        if streams := self._streams:
            counts, times, values = self._counts, self._times, self._values
            self._streams, self._counts, self._times, self._values, self._open = (
                [],
                [],
                [],
                [],
                None,
            )
            table = np.array(values, np.float64).reshape(len(times), -1)
            self._sink.take(Steps(streams, counts, np.array(times, np.float64), table))
