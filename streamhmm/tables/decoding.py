"""A table through a model: each row's filtered estimate and its state on the exact path."""

import math
import sys
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamhmm.arrays import Floats, Indices
from streamhmm.errors import InputError
from streamhmm.inference.bank import Filtered, Piece
from streamhmm.model.model import Model
from streamhmm.tables.chunk import Chunk
from streamhmm.tables.readings import encode_inputs, input_columns
from streamhmm.tables.table import CHUNK_ROWS, Table

_UNDECIDED = -1
_CELLS_AT_ONCE = 1 << 20  # rows times states


class Decoded(NamedTuple):
    """Consecutive rows of a table, and what the model makes of them."""

    chunk: Chunk
    values: Floats  # (rows, model.width) encoded, NaN where missing
    times: Floats | None  # epoch seconds, if the model needs them
    steps: Filtered  # .step, .probabilities, .surprise, .impossible, ...
    path: Indices  # the Viterbi state


@dataclass
class _Stream:
    slot: int
    rows_left: float
    time: float = -math.inf
    # Where its undecided steps belong, oldest first: a chunk's path, and rows in it.
    places: deque[tuple[Indices, Indices]] = field(default_factory=deque)

    def settle(self, piece: Piece) -> None:
        states = piece.states
        while len(states):
            path, rows = self.places.popleft()
            count = min(len(rows), len(states))
            path[rows[:count]], states = states[:count], states[count:]
            if count < len(rows):
                self.places.appendleft((path, rows[count:]))


def decode_table(model: Model, table: Table) -> Iterator[Decoded]:
    """The rows in order. A chunk is held back until all of its path is decided."""
    if model.continuous and not table.time_columns:
        raise InputError(
            f"{table.name}: has no column of times, which a continuous-time model needs; "
            "name it with --time, or give the spacing of the rows with --interval"
        )
    decoder = _TableDecoder(model, _stream_lengths(table))
    columns = input_columns(model, table)
    held: deque[Decoded] = deque()
    for chunk in table.chunks(min(CHUNK_ROWS, _CELLS_AT_ONCE // len(model.expanded.initial))):
        held.append(decoder.advance(chunk, encode_inputs(model.inputs, chunk, columns)))
        while held and held[0].path.min() != _UNDECIDED:
            yield held.popleft()
    decoder.end()
    yield from held


def _stream_lengths(table: Table) -> Counter[str]:
    """Knowing where each stream ends lets its last steps out, and the rows that wait on them."""
    lengths: Counter[str] = Counter()
    for chunk in table.chunks(progress=False) if table.stream_column else ():
        if (streams := chunk.streams()) is not None:
            lengths.update(dict(streams.value_counts().iter_rows()))
    return lengths


class _TableDecoder:
    def __init__(self, model: Model, lengths: Counter[str]) -> None:
        self._model, self._lengths = model, lengths
        self._bank = model.bank(max_window=sys.maxsize)
        self._streams: dict[str, _Stream] = {}

    def advance(self, chunk: Chunk, values: Floats) -> Decoded:
        path, slots = np.full(len(chunk), _UNDECIDED, np.intp), np.empty(len(chunk), np.intp)
        times = chunk.times() if self._model.continuous else None
        present: dict[int, tuple[str, _Stream]] = {}
        for name, rows in _rows_by_stream(chunk):
            if name not in self._streams:
                self._streams[name] = _Stream(self._bank.open(), self._lengths.pop(name, math.inf))
            stream = self._streams[name]
            stream.places.append((path, rows))
            stream.rows_left -= len(rows)
            slots[rows], present[stream.slot] = stream.slot, (name, stream)
            if times is not None:
                if (back := rows[np.diff(times[rows], prepend=stream.time) < 0]).size:
                    cause = "is earlier than the row before; sort each stream by time, oldest first"
                    raise chunk.error(int(back[0]), chunk.time_columns[0], cause)
                stream.time = times[rows[-1]]

        steps = self._bank.advance(slots, self._model.evidence(values), times)
        for settled in steps.settled:
            present[settled.slot][1].settle(settled.piece)
        for name, stream in present.values():
            if stream.rows_left:
                stream.settle(self._bank.traceback(stream.slot))
            else:
                self._end(name)
        return Decoded(chunk, values, times, steps, path)

    def end(self) -> None:
        for name in list(self._streams):
            self._end(name)

    def _end(self, name: str) -> None:
        stream = self._streams.pop(name)
        stream.settle(self._bank.end(stream.slot))
        self._bank.close(stream.slot)


def _rows_by_stream(chunk: Chunk) -> Iterator[tuple[str, Indices]]:
    if (streams := chunk.streams()) is None:
        yield "default", np.arange(len(chunk))
        return
    groups = streams.to_frame("name").with_row_index("rows").group_by("name").agg("rows")
    rows = groups["rows"].explode().to_numpy().astype(np.intp)
    ends = groups["rows"].list.len().to_numpy().cumsum()
    yield from zip(groups["name"], np.split(rows, ends[:-1]), strict=True)
