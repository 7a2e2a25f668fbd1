"""The recent past of every stream, in a fixed amount of memory.

Decoding pays for a list append or two a batch. Thousands of steps at a time are then copied
into a ring that a decoder's streams share, and only a request picks one stream out of it.
"""

from collections import deque
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamhmm.arrays import Floats, Indices
from streamhmm.config.setup import DecoderSetup
from streamhmm.inference.bank import Filtered, Piece
from streamhmm.ingest.steps import Steps
from streamhmm.outputs.results import Observer
from streamhmm.protocol.results import Error
from streamhmm.runner.service_state import ServiceState

Records = NDArray[Any]

MOST_STEPS = 20_000  # of one stream
_TOTAL_BYTES = 24 << 20
_MOST_WATCHED = 4
_WAITING_STEPS = 1024
_MOST_ERRORS = 20
_NAME = attrgetter("name")


class _Ring:
    """Records of many streams, oldest overwritten. A watched stream's outlast the others."""

    def __init__(self, dtype: DTypeLike, capacity: int) -> None:
        self._keys, self._records = np.empty(capacity, np.int64), np.empty(capacity, dtype)
        self._written = 0
        self._watched: dict[str, tuple[int, Records]] = {}  # how far each was looked for

    def add(self, names: list[str], counts: list[int], **columns: NDArray[Any]) -> None:
        """The next `counts[i]` entries of each column belong to `names[i]`."""
        keys = np.fromiter(map(hash, names), np.int64, len(names)).repeat(counts)
        taken = max(0, len(keys) - len(self._keys))
        for part in self._parts(self._written + taken, self._written + len(keys)):
            given = slice(taken, taken := taken + part.stop - part.start)
            self._keys[part] = keys[given]
            for name, column in columns.items():
                self._records[name][part] = column[given]
        self._written += len(keys)

    def of(self, name: str) -> Records:
        since, known = self._watched.pop(name, (0, self._records[:0]))
        parts = self._parts(max(since, self._written - len(self._keys)), self._written)
        found = [self._records[part][self._keys[part] == hash(name)] for part in parts]
        most = min(MOST_STEPS, len(self._keys) // _MOST_WATCHED)
        records = np.concatenate([known, *found])[-most:].copy()
        self._watched[name] = self._written, records
        if len(self._watched) > _MOST_WATCHED:
            del self._watched[next(iter(self._watched))]
        return records

    def _parts(self, start: int, stop: int) -> tuple[slice, slice]:
        """Where the records of these numbers lie: up to the ring's end, and from its start."""
        capacity = len(self._keys)
        first = start % capacity
        end = first + stop - start
        return slice(first, min(end, capacity)), slice(0, max(0, end - capacity))


class Past:
    """One decoder's steps, and the final pieces of its paths."""

    def __init__(self, decoder: DecoderSetup, size: int) -> None:
        self.decoder, model = decoder, decoder.model
        step = np.dtype(
            [
                ("step", np.int64),
                ("time", np.float64),
                ("values", np.float64, (model.width,)),
                ("probabilities", np.float32, (len(model.states),)),
            ]
        )
        final = np.dtype([("step", np.int64), ("state", np.uint16), ("forced", np.bool_)])
        capacity = max(_MOST_WATCHED, size // (step.itemsize + final.itemsize + 16))
        self._steps, self._finals = _Ring(step, capacity), _Ring(final, capacity)
        self._batches: list[tuple[Steps, Indices, Floats]] = []
        self._pieces: list[tuple[str, int, bool, Indices]] = []
        self._waiting = 0

    def add_steps(self, steps: Steps, filtered: Filtered) -> None:
        self._batches.append((steps, filtered.step, filtered.probabilities))
        self._waiting += len(filtered.step)
        if self._waiting >= _WAITING_STEPS:
            self._file()

    def add_piece(self, name: str, piece: Piece) -> None:
        if count := len(piece.states):
            self._pieces.append((name, piece.start, piece.reason == "forced", piece.states))
            self._waiting += count
            if self._waiting >= _WAITING_STEPS:
                self._file()

    def of(self, name: str) -> tuple[Records, Records]:
        """A stream's steps, and its final states, both oldest first."""
        self._file()
        return self._steps.of(name), self._finals.of(name)

    def _file(self) -> None:
        if self._batches:
            rows, steps, probabilities = zip(*self._batches, strict=True)
            streams, counts, times, values, _ = zip(*rows, strict=True)
            self._steps.add(
                list(map(_NAME, chain.from_iterable(streams))),
                list(chain.from_iterable(counts)),
                step=np.concatenate(steps),
                time=np.concatenate(times),
                values=np.concatenate(values),
                probabilities=np.concatenate(probabilities),
            )
        if self._pieces:
            names, starts, forced, states = zip(*self._pieces, strict=True)
            lengths = list(map(len, states))
            shifts = np.array(starts) - np.cumsum(lengths) + lengths
            self._finals.add(
                list(names),
                lengths,
                step=np.arange(sum(lengths)) + shifts.repeat(lengths),
                state=np.concatenate(states),
                forced=np.repeat(forced, lengths),
            )
        self._batches, self._pieces, self._waiting = [], [], 0


class History(Observer):
    def __init__(self, service: ServiceState, size: int = _TOTAL_BYTES) -> None:
        self._service, self._size = service, size
        self._pasts: dict[str, Past] = {}
        self.errors: deque[Error] = deque(maxlen=_MOST_ERRORS)

    def stepped(self, decoder: DecoderSetup, steps: Steps, filtered: Filtered) -> None:
        self.past(decoder).add_steps(steps, filtered)

    def decided(self, decoder: DecoderSetup, stream: str, piece: Piece) -> None:
        self.past(decoder).add_piece(stream, piece)

    def reported(self, error: Error) -> None:
        self.errors.append(error)

    def past(self, decoder: DecoderSetup) -> Past:
        """It outlives a reload that keeps the decoder's states and inputs."""
        past = self._pasts.get(decoder.name)
        if past is not None and past.decoder.model is decoder.model:
            return past
        if past is None or _shape(past.decoder) != _shape(decoder):
            running = self._service.setup.decoders
            self._pasts = {name: kept for name, kept in self._pasts.items() if name in running}
            past = self._pasts[decoder.name] = Past(decoder, self._size // len(running))
        past.decoder = decoder
        return past


def _shape(decoder: DecoderSetup) -> object:
    model = decoder.model
    return model.states, [(name, i.width, i.symbols) for name, i in model.inputs.items()]
