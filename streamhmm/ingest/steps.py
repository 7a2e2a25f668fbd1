"""What ingest gives: steps, in batches, and the events between them."""

from typing import Any, NamedTuple

import numpy as np

from streamhmm.arrays import Floats
from streamhmm.ingest.feed import Feed
from streamhmm.ingest.fields import Values

_CELLS_AT_ONCE = 1 << 20  # steps times hidden states, which bounds the memory that a batch takes


class Mark:
    """What is unusual about a step, as bits."""

    GUESSED = 1  # its time, or that of its readings
    AFTER_GUESS = 2  # it holds a reading whose time was
    UNSEEN = 4  # a tick at which every hold had run out
    LATE = 8  # newer readings came before it
    OUTDATED = 16  # a tick made up after a long absence
    DOUBTED = 32  # all that it holds may have changed while we were away


class Steps(NamedTuple):
    """A run is the next `counts[i]` rows, all of `streams[i]` and from one message."""

    streams: list[Any]  # feeds, of the kind that the table makes
    counts: list[int]
    times: Floats
    values: Floats  # (rows, the plan's columns) encoded, NaN for missing
    marks: dict[int, int]  # by row, where there are any


class Sink:
    """Takes what one decoder's messages come to. Nothing flows back."""

    cost = 1  # of a step: the hidden states that it will go through

    def take(self, steps: Steps) -> None:
        """Each stream's steps come in order."""

    def end_episode(self, feed: Any) -> None:
        """The stream's next step does not follow on from its last."""

    def pause(self, feed: Any) -> None:
        """The same, but what was believed will still count for something."""
        self.end_episode(feed)

    def resume(self, feed: Any, ticks: int) -> None:
        """A paused stream's next step comes so many ticks after its last."""

    def show_availability(self, feed: Any) -> None:
        """Its `is_online` has changed."""

    def set_clock(self, feed: Any, by: float, moves_steps: bool) -> None:
        """Our clock was set, and with it perhaps the times of the stream's steps."""

    def ping(self, token: str) -> None: ...

    def count(self, kind: str, amount: int = 1) -> None:
        """Duplicates, or gaps."""

    def report(self, topic: str, kind: str, reason: str) -> None:
        """Trouble with a message."""


class Batch:
    """Steps that wait to go to the sink together."""

    def __init__(self, sink: Sink) -> None:
        self.sink, self.cost, self.most_rows = sink, sink.cost, _CELLS_AT_ONCE // sink.cost
        self._clear()

    def _clear(self) -> None:
        self._streams: list[Feed] = []
        self._counts: list[int] = []
        self._times: list[float] = []
        self._values: Values = []
        self._marks: dict[int, int] = {}
        self._open: Feed | None = None

    def add(self, feed: Feed, time: float, values: Values, marks: int = 0) -> None:
        """One step, which joins the stream's run if no `end_run` came between."""
        if len(self._times) >= self.most_rows:
            self.flush()
        if feed is self._open:
            self._counts[-1] += 1
        else:
            self._open = feed
            self._streams.append(feed)
            self._counts.append(1)
        if marks:
            self._marks[len(self._times)] = marks
        self._times.append(time)
        self._values += values

    def end_run(self) -> None:
        self._open = None

    def add_run(self, feed: Feed, time: float, values: list[float]) -> None:
        """A step for each value, where there is one column and at most `most_rows` of them."""
        if len(self._times) + len(values) > self.most_rows:
            self.flush()
        self._open = None
        self._streams.append(feed)
        self._counts.append(len(values))
        self._times += [time] * len(values)
        self._values += values

    def flush(self) -> None:
        if self._streams:
            values = np.array(self._values, np.float64).reshape(len(self._times), -1)
            times = np.array(self._times, np.float64)
            steps = Steps(self._streams, self._counts, times, values, self._marks)
            self._clear()
            self.sink.take(steps)
