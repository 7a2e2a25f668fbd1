"""Many live streams in flat arrays, stepped by one call."""

from typing import NamedTuple

import numpy as np

from streamhmm.arrays import Floats, Indices, Pointers
from streamhmm.kernels.compiler import inline, kernel
from streamhmm.kernels.forward import STEP, forward
from streamhmm.kernels.lanes import move
from streamhmm.kernels.packed import PackedMatrix
from streamhmm.kernels.stretch import Stretch
from streamhmm.kernels.viterbi import merged_rows, trace, viterbi

BEST = 3  # the row of a stream's filter that holds its Viterbi scores

# Columns of `Streams.windows`.
BASE, CAPACITY, LENGTH, CHECKED, NEXT_STEP = range(5)

# Why `advance` returned.
DONE, NEEDS_ROOM, WINDOW_FULL, NEEDS_RESTART = range(4)

PATIENCE = 3  # impossible readings in a row that start a new episode


class Streams(NamedTuple):
    """A stream's undecided steps are rows BASE..BASE + LENGTH of `pointers` and `times`."""

    filters: Floats  # (slots, 4, padded states)
    windows: Indices  # (slots, 5)
    pointers: Pointers  # (rows, states)
    times: Floats  # (rows,)
    used: Indices  # (1,) rows handed out so far, abandoned ones included


@kernel
def advance(
    packed: PackedMatrix,
    streams: Streams,
    max_window: int,
    slots: Indices,
    times: Floats,
    evidence: Floats,
    matrix_of: Indices,
    row: int,
    filtered: Floats,
    scores: Floats,
) -> tuple[int, int]:
    """Give each row of `evidence`, from `row` on, to the stream in its slot.

    Return the first row not taken, and why. `times` and `scores` may be empty.
    """
    stretch = Stretch(evidence, matrix_of[:0], matrix_of)
    patience = int(np.intp(PATIENCE))  # a literal would compile a second `forward`
    while row < len(evidence):
        slot = slots[row]
        filter, window = streams.filters[slot], streams.windows[slot]
        stop, limit = row + 1, min(len(evidence), row + max_window - window[LENGTH])
        if len(streams.windows) == 1:
            stop = limit
        while stop < limit and slots[np.uintp(stop)] == slot:
            stop += 1

        needed = window[LENGTH] + stop - row
        if needed > window[CAPACITY]:
            base, capacity = streams.used[0], needed + needed // 2 + 8
            if base + capacity > len(streams.times):
                return row, NEEDS_ROOM
            move_rows(streams, window[BASE], streams, base, window[LENGTH])
            window[BASE], window[CAPACITY], streams.used[0] = base, capacity, base + capacity

        opening = row if window[NEXT_STEP] == 0 else -1
        span, end = (stretch, row, stop, opening), window[BASE] + window[LENGTH]
        reached = forward(packed, filter, *span, patience, filtered, scores[:0], scores)
        viterbi(packed, filter[BEST], stretch, row, reached, opening, streams.pointers, end)
        if times.size:
            move(times, row, streams.times, end, reached - row)
        for nth in range(reached - row if scores.size else 0):
            scores[row + nth, STEP] = window[NEXT_STEP] + nth
        window[LENGTH] += reached - row
        window[NEXT_STEP] += reached - row

        if reached < stop:
            return reached, NEEDS_RESTART
        if window[LENGTH] >= max_window:
            return stop, WINDOW_FULL
        row = stop
    return row, DONE


@inline
def _trellis(streams: Streams, slot: int) -> tuple[Pointers, Floats]:
    base, states = streams.windows[slot, BASE], streams.pointers.shape[1]
    pointers = streams.pointers[base : base + streams.windows[slot, LENGTH]]
    return pointers, streams.filters[slot, BEST][:states]


@kernel
def agreed_rows(streams: Streams, slot: int, roots: Pointers) -> int:
    """How many of a window's rows have merged. They have to be taken next."""
    pointers, scores = _trellis(streams, slot)
    agreed = merged_rows(pointers, scores, roots[slot], streams.windows[slot, CHECKED])
    streams.windows[slot, CHECKED] = len(pointers) - agreed
    return agreed


@kernel
def take_rows(streams: Streams, slot: int, count: int, path: Indices) -> None:
    """Write the best path through the whole window, and drop its first `count` rows."""
    pointers, scores = _trellis(streams, slot)
    trace(pointers, scores, path)
    if count:
        base = streams.windows[slot, BASE]
        move_rows(streams, base + count, streams, base, len(pointers) - count)
        streams.windows[slot, LENGTH] -= count


@inline
def move_rows(old: Streams, source: int, new: Streams, target: int, count: int) -> None:
    states = old.pointers.shape[1]
    move(old.times, source, new.times, target, count)
    move(old.pointers, source * states, new.pointers, target * states, count * states)


@kernel
def repack(old: Streams, new: Streams, bases: Indices) -> None:
    for slot in range(len(bases)):
        move_rows(old, old.windows[slot, BASE], new, bases[slot], old.windows[slot, LENGTH])


@kernel
def swap_times(latest: Floats, slots: Indices, times: Floats, previous: Floats) -> None:
    """Find the time of the step before each, in its own stream, and update `latest`."""
    for row in range(len(times)):
        previous[row] = latest[slots[row]]
        latest[slots[row]] = times[row]
