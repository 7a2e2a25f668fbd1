"""Live streams of one model: their filters, and their undecided stretches of trellis."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

from streamhmm.arrays import Floats, Indices
from streamhmm.inference.expanded import ExpandedTransitions
from streamhmm.inference.saved import Belief, Trellis
from streamhmm.kernels import streams as layout
from streamhmm.kernels.compiler import bound
from streamhmm.kernels.forward import (
    IMPOSSIBLE,
    LEVEL,
    LOG_LIKELIHOOD,
    OFFSET,
    STEP,
    STRIKES,
    SURPRISE,
    forward,
)
from streamhmm.kernels.lanes import aligned_zeros
from streamhmm.kernels.packed import PackedMatrix, pack, padded
from streamhmm.kernels.streams import BASE, BEST, CAPACITY, CHECKED, LENGTH, NEXT_STEP, Streams
from streamhmm.kernels.stretch import UNINDEXED, Stretch

Reason = Literal["merged", "ended", "forced", "provisional"]

_AGEING_WORK = 1 << 30  # steps times transitions: a million steps of a small model

NO_TIMES: Floats = np.empty(0)
_NO_STATES: Indices = np.empty(0, np.intp)
NO_TABLE: Floats = np.empty((0, 4))


class Piece(NamedTuple):
    """Steps `start`..`end` of a path."""

    start: int
    reason: Reason
    states: Indices
    times: Floats  # empty where steps were given none

    @property
    def end(self) -> int:
        return self.start + len(self.states)


class Settled(NamedTuple):
    """A piece that could not wait: its window filled, or its episode broke off."""

    slot: int
    row: int  # it came before this row of the batch
    piece: Piece
    provisional: Piece | None  # what followed it at the time


class Filtered(NamedTuple):
    """What a batch gave, with an entry for each of its rows."""

    probabilities: Floats  # (rows, states) filtered
    hidden: Floats  # the same, over hidden states
    evidence: Floats  # over hidden states, with impossible rows blank
    step: Indices  # 0 where an episode starts
    log_likelihood: Floats
    surprise: Floats
    impossible: np.ndarray[tuple[int], np.dtype[np.bool_]]
    settled: list[Settled]


def _no_streams(states: int) -> Streams:
    return Streams(
        filters=aligned_zeros(0, 4, padded(states)),
        windows=np.zeros((0, 5), np.intp),
        pointers=np.empty((0, states), np.uint16),
        times=np.empty(0),
        used=np.zeros(1, np.intp),
    )


@cache
def _kernels(unrolled: tuple[bool, ...]) -> tuple[Any, Any, Any]:
    packed, streams = (
        pack(np.ones((1, 1, 1)), constant=True)._replace(unrolled=unrolled),
        _no_streams(1),
    )
    rows = UNINDEXED, NO_TIMES, NO_TABLE, UNINDEXED, 0, NO_TABLE, NO_TABLE
    return (
        bound(layout.advance, packed, streams, 0, *rows),
        bound(layout.agreed_rows, streams, 0, streams.pointers),
        bound(layout.take_rows, streams, 0, 0, _NO_STATES),
    )


class Bank:
    """Each stream has a slot. However steps are split into batches, they get the same values."""

    def __init__(
        self, expanded: ExpandedTransitions, max_window: int, names: Sequence[str] = ()
    ) -> None:
        self.expanded = expanded
        sizes = np.bincount(expanded.show_path(np.arange(len(expanded.initial)))).tolist()
        self.states = dict(zip(names, sizes, strict=False))  # how many hidden states each has
        self._max_window = min(max_window, 1 << 60)
        self._states = len(expanded.initial)
        self._streams = _no_streams(self._states)
        self._roots = np.zeros((0, self._states), np.uint16)
        self._latest = np.zeros(0)
        self._free: list[int] = []
        self._keeps_times = expanded.timed
        self._advance, self._agreed_rows, self._take_rows = _kernels(expanded.packed.unrolled)

    def open(self, initial: Floats | None = None) -> int:
        """The slot of a new stream. `initial` replaces the model's, over hidden states."""
        if not self._free:
            self._add_slots()
        slot = self._free.pop()
        self._reset(
            slot, self.expanded.opening if initial is None else self.expanded.filter_from(initial)
        )
        return slot

    def believe(self, slot: int, belief: Floats) -> None:
        """Start an episode from these probabilities of the hidden states."""
        self._reset(slot, self.expanded.filter_from(belief))

    def hidden_belief(self, probabilities: Mapping[str, float]) -> Floats:
        """Each state's probability on its hidden state that may be left at once."""
        belief = np.zeros(self._states)
        belief[np.cumsum([*self.states.values()]) - 1] = [probabilities[s] for s in self.states]
        return belief

    def age(self, slot: int, steps: int) -> None:
        """Move the beliefs that an episode will start from on by steps with no evidence."""
        packed = self.expanded.packed
        steps = min(steps, max(1, _AGEING_WORK // max(1024, packed.weights.shape[2])))
        blank = Stretch(np.zeros((1, self._states)), np.zeros(steps, np.intp))
        forward(
            packed,
            self._streams.filters[slot],
            blank,
            0,
            steps,
            -1,
            1,
            NO_TABLE,
            NO_TABLE,
            NO_TABLE,
        )
        self.believe(slot, self.filtered(slot))

    def move_time(self, slot: int, by: float) -> None:
        """The clock that the stream's steps go by was set, so that much time has not passed."""
        self._latest[slot] += by

    def close(self, slot: int) -> None:
        self._streams.windows[slot] = 0
        self._free.append(slot)

    def advance(self, slots: Indices, evidence: Floats, times: Floats | None = None) -> Filtered:
        """Give each row of `evidence`, (rows, states), to the stream in its slot, in order."""
        evidence = np.require(self.expanded.hide(evidence), np.float64, ["C", "W"])
        slots = np.require(slots, np.intp, ["C", "W"])
        times = NO_TIMES if times is None else np.require(times, np.float64, ["C", "W"])
        self._keeps_times |= len(times) > 0
        hidden, scores = np.empty_like(evidence), np.empty((len(evidence), 4))
        settled = self.run(slots, evidence, times, hidden, scores)
        return Filtered(
            probabilities=self.expanded.show(hidden),
            hidden=hidden,
            evidence=evidence,
            step=scores[:, STEP].astype(np.intp),
            log_likelihood=scores[:, LOG_LIKELIHOOD],
            surprise=scores[:, SURPRISE],
            impossible=scores[:, IMPOSSIBLE] > 0,
            settled=settled,
        )

    def run(
        self, slots: Indices, evidence: Floats, times: Floats, filtered: Floats, scores: Floats
    ) -> list[Settled]:
        """`advance` over hidden states, into the caller's contiguous arrays, with no checks."""
        if not self.expanded.timed:
            return self._run(
                self.expanded.packed, UNINDEXED, slots, evidence, times, filtered, scores
            )
        previous = np.empty_like(times)
        layout.swap_times(self._latest, slots, times, previous)
        settled = []
        for start in range(0, len(evidence), self.expanded.rows_at_once):
            rows = slice(start, start + self.expanded.rows_at_once)
            packed, matrix_of = self.expanded.moves(previous[rows], times[rows])
            arrays = slots[rows], evidence[rows], times[rows], filtered[rows], scores[rows]
            for each in self._run(packed, matrix_of, *arrays):
                settled.append(each._replace(row=start + each.row))
        return settled

    def _run(
        self,
        packed: PackedMatrix,
        matrix_of: Indices,
        slots: Indices,
        evidence: Floats,
        times: Floats,
        filtered: Floats,
        scores: Floats,
    ) -> list[Settled]:
        settled: list[Settled] = []
        row = 0
        while True:
            row, why = self._advance(
                packed,
                self._streams,
                self._max_window,
                slots,
                times,
                evidence,
                matrix_of,
                row,
                filtered,
                scores,
            )
            if why == layout.DONE:
                return settled
            slot = int(slots[row - 1 if why == layout.WINDOW_FULL else row])
            if why == layout.NEEDS_ROOM:
                self.compact(spare=self.undecided(slot) + len(evidence) - row)
            elif why == layout.WINDOW_FULL:
                settled += [
                    Settled(slot, row, *pieces) for pieces in self.relieve(slot, self._max_window)
                ]
            else:
                settled.append(Settled(slot, row, self.end(slot), None))
                self._reset(slot, self.expanded.reopening(evidence[row]))

    def next_step(self, slot: int) -> int:
        return int(self._streams.windows[slot, NEXT_STEP])

    def undecided(self, slot: int) -> int:
        return int(self._streams.windows[slot, LENGTH])

    def log_likelihood(self, slot: int) -> float:
        numbers = self._streams.filters[slot, 2]
        return float(numbers[OFFSET] + numbers[LEVEL])

    def filtered(self, slot: int) -> Floats:
        """Over hidden states."""
        mantissas, exponents = self._streams.filters[slot, :2, : self._states]
        weights: Floats = mantissas * np.exp2(exponents - exponents.max())
        return weights / float(weights.sum())

    def traceback(self, slot: int) -> Piece:
        """Take the steps that every surviving path agrees on. There may be none."""
        if agreed := self._agreed(slot):
            return self._take(slot, agreed, "merged")[0]
        return Piece(self.next_step(slot) - self.undecided(slot), "merged", _NO_STATES, NO_TIMES)

    def decide(self, slot: int) -> tuple[Piece, Piece]:
        """The same, with the provisional rest, which costs a walk through the whole window."""
        return self._take(slot, self._agreed(slot), "merged")

    def relieve(self, slot: int, window: int) -> list[tuple[Piece, Piece]]:
        """Take what has merged and, while `window` steps are still undecided, the older half."""
        pieces = [self._take(slot, agreed, "merged")] if (agreed := self._agreed(slot)) else []
        while self.undecided(slot) >= window:
            pieces.append(self._take(slot, max(1, self.undecided(slot) // 2), "forced"))
            self._streams.windows[slot, CHECKED] = 0
        return pieces

    def end(self, slot: int) -> Piece:
        """Take the rest of the best path. The slot's next step starts a new episode."""
        piece, _ = self._take(slot, self.undecided(slot), "ended")
        self._reset(slot, self.expanded.opening)
        return piece

    def provisional(self, slot: int) -> Piece:
        """Today's best path through the undecided steps."""
        return self._take(slot, 0, "merged")[1]

    def _agreed(self, slot: int) -> int:
        """The caller has to take these rows."""
        return int(self._agreed_rows(self._streams, slot, self._roots))

    def _take(self, slot: int, count: int, reason: Reason) -> tuple[Piece, Piece]:
        """Split the best path after `count` steps, and drop those from the window."""
        base, _, length, _, next_step = self._streams.windows[slot].tolist()
        path, start = np.empty(length, np.intp), next_step - length
        times = self._streams.times[base : base + length].copy() if self._keeps_times else NO_TIMES
        self._take_rows(self._streams, slot, count, path)
        path = self.expanded.show_path(path)
        # A short piece must not keep a long window's path alive.
        taken = path[:count].copy() if length > 2 * count + 64 else path[:count]
        rest = Piece(start + count, "provisional", path[count:], times[count:])
        return Piece(start, reason, taken, times[:count]), rest

    def _reset(self, slot: int, filter: Floats) -> None:
        self._streams.filters[slot] = filter
        self._streams.windows[slot, LENGTH:] = 0

    def _add_slots(self) -> None:
        have = len(self._latest)
        more = max(1, have // 2)
        filters = aligned_zeros(have + more, *self.expanded.opening.shape)
        filters[:have] = self._streams.filters
        windows = np.pad(self._streams.windows, ((0, more), (0, 0)))
        self._streams = self._streams._replace(filters=filters, windows=windows)
        self._roots = np.pad(self._roots, ((0, more), (0, 0)))
        self._latest = np.pad(self._latest, (0, more))
        self._free += range(have + more - 1, have - 1, -1)

    def compact(self, spare: int = 0) -> None:
        """Give back the rows that no window needs, and leave room for one of `spare` steps."""
        old = self._streams
        lengths = old.windows[:, LENGTH]
        capacities = np.minimum(old.windows[:, CAPACITY], 2 * lengths + 32)
        bases = np.cumsum(capacities) - capacities
        used = int(capacities.sum())
        rows = 2 * (used + spare) + 16
        pointers, times = np.empty((rows, self._states), np.uint16), np.zeros(rows)
        new = self._streams = old._replace(pointers=pointers, times=times)
        layout.repack(old, new, bases)
        new.windows[:, BASE], new.windows[:, CAPACITY], new.used[0] = bases, capacities, used

    def save(self, slot: int) -> Trellis:
        base, _, length, _, next_step = self._streams.windows[slot].tolist()
        filter = self._streams.filters[slot]
        return Trellis(
            self.states,
            next_step,
            self._latest.item(slot),
            Belief.of(filter, self._states),
            filter[BEST, : self._states].tolist(),
            self._streams.pointers[base : base + length].tobytes(),
            self._streams.times[base : base + length].tobytes(),
            int(filter.item(2, STRIKES)),
        )

    def restore(self, trellis: Trellis, keep_times: bool = True) -> int:
        """The slot of a stream that goes on, under any transitions between the same states."""
        trellis.check(self.states)
        trellis = trellis.in_order_of(self.states)
        slot, length = self.open(), len(trellis.times) // 8
        if self._streams.used[0] + length > len(self._streams.times):
            self.compact(spare=length)
        streams, base = self._streams, int(self._streams.used[0])
        streams.used[0] += length
        streams.windows[slot] = base, length, length, 0, trellis.next_step
        filter = trellis.belief.filter(self.expanded)
        filter[2, STRIKES], filter[BEST, : self._states] = trellis.strikes, trellis.scores
        streams.filters[slot] = filter
        streams.pointers[base : base + length].flat[:] = np.frombuffer(trellis.pointers, "<u2")
        streams.times[base : base + length] = np.frombuffer(trellis.times, "<f8")
        self._latest[slot], self._keeps_times = trellis.time, keep_times
        return slot
