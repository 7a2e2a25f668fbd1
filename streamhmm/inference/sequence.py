"""Likelihood, filtering, smoothing and Viterbi over one whole sequence."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from streamhmm.arrays import Floats, Indices
from streamhmm.inference.bank import NO_TABLE, NO_TIMES, Bank, Piece
from streamhmm.inference.expanded import ExpandedTransitions
from streamhmm.kernels import forward as recursions
from streamhmm.kernels import viterbi as trellis
from streamhmm.kernels.lanes import aligned_zeros
from streamhmm.kernels.packed import PackedMatrix, unpack
from streamhmm.kernels.streams import BEST
from streamhmm.kernels.stretch import UNINDEXED, Stretch

# Smoothing multiplies mantissas of past and future, which may be as low as 2**-500 and 2**-700.
_HEADROOM = 2.0**400


@dataclass(frozen=True, eq=False)
class Sequence:
    expanded: ExpandedTransitions
    steps: int
    evidence: Callable[[int, int], Floats]  # steps start..stop: contiguous, over hidden states
    times: Floats | None = None  # for timed transitions
    opening: Floats | None = None  # the filter before step 0, where it is not the model's
    shared: Stretch | None = None  # the same evidence, where all steps share a few rows

    def new_filter(self) -> Floats:
        return (self.expanded.opening if self.opening is None else self.opening).copy()

    def stretches(self) -> list[tuple[int, int]]:
        return list(pairwise([*range(0, self.steps, self.expanded.rows_at_once), self.steps]))

    def passes(self) -> list[tuple[int, int]]:
        """The same, or all steps at once where there is no evidence to make on the way."""
        at_once = self.shared is not None and self.times is None and self.steps
        return [(0, self.steps)] if at_once else self.stretches()

    def stretch(self, start: int, stop: int, reverse: bool = False) -> tuple[PackedMatrix, Stretch]:
        """These steps, with the transitions into each or, in reverse, out of each."""
        packed = self.expanded.reverse if reverse else self.expanded.packed
        matrix_of = UNINDEXED
        if self.times is not None:
            rows = np.arange(start, stop) + reverse
            previous, times = self.times.take([rows - 1, rows], mode="clip")
            packed, matrix_of = self.expanded.moves(previous, times, reverse)
        if self.shared is None:
            return packed, Stretch(self.evidence(start, stop), UNINDEXED, matrix_of)
        return packed, Stretch(self.shared.evidence, self.shared.row_of[start:stop], matrix_of)


class BestPath(NamedTuple):
    states: Indices
    log_probability: float


class Expectations(NamedTuple):
    """Over hidden states. An impossible sequence has log-likelihood -inf, and nothing else."""

    log_likelihood: float
    smoothed: Floats
    transitions: Floats  # (from, to) expected counts; empty unless they were asked for


def log_likelihood(sequence: Sequence) -> float:
    total = _forward(sequence, NO_TABLE, NO_TABLE)
    return -math.inf if total is None else total


def filtered(sequence: Sequence) -> Floats:
    probabilities = np.empty((sequence.steps, len(sequence.expanded.initial)))
    if _forward(sequence, probabilities, NO_TABLE) is None:
        _as_live_stream(sequence, probabilities)
    return sequence.expanded.show(probabilities)


def smoothed(sequence: Sequence) -> Floats:
    total, posterior, _ = expectations(sequence, count=False)
    if total == -math.inf:
        parts = [expectations(episode, count=False).smoothed for episode in _episodes(sequence)]
        posterior = np.concatenate(parts)
    return sequence.expanded.show(posterior)


def expectations(sequence: Sequence, count: bool = True) -> Expectations:
    """The forward-backward algorithm. Only transitions that are not timed can `count`."""
    expanded, states = sequence.expanded, len(sequence.expanded.initial)
    posterior = np.empty((sequence.steps, states))
    exponents = posterior if expanded.packed.mixing else np.empty_like(posterior)  # else unused
    counts = aligned_zeros(expanded.reverse.weights.shape[2] if count else 0)
    total = _forward(sequence, posterior, exponents)
    future = expanded.ignorance.copy()
    for start, stop in reversed([] if total is None else sequence.stretches()):
        reverse, stretch = sequence.stretch(start, stop, reverse=True)
        rows, closing = slice(start, stop), sequence.steps - 1 - start
        past = posterior[rows] * _HEADROOM, exponents[rows]
        recursions.backward(reverse, future, stretch, closing, *past, posterior[rows], counts)
    transitions = unpack(expanded.reverse, counts).T if count else np.zeros((0, 0))
    return Expectations(-math.inf if total is None else total, posterior, transitions)


def viterbi(sequence: Sequence) -> BestPath:
    states = len(sequence.expanded.initial)
    scores, removed = sequence.new_filter()[BEST], 0.0
    pointers = np.empty((sequence.steps, states), np.uint16)
    for start, stop in sequence.passes():
        packed, stretch = sequence.stretch(start, stop)
        removed += trellis.viterbi(
            packed, scores, stretch, 0, stop - start, -start, pointers, start
        )
        if removed == -math.inf:
            _, episodes = _as_live_stream(sequence, NO_TABLE)
            return BestPath(np.concatenate([episode.states for episode in episodes]), removed)
    path = np.empty(sequence.steps, np.intp)
    trellis.trace(pointers, scores[:states], path)
    log_probability = removed + float(scores.max()) if sequence.steps else 0.0
    return BestPath(sequence.expanded.show_path(path), log_probability)


def _forward(sequence: Sequence, probabilities: Floats, exponents: Floats) -> float | None:
    """The log-likelihood, or None at an impossible step. Wild enough outliers add up to -inf."""
    filter = sequence.new_filter()
    for start, stop in sequence.passes():
        (packed, stretch), steps = sequence.stretch(start, stop), stop - start
        outputs = probabilities[start:stop], exponents[start:stop], NO_TABLE
        if recursions.forward(packed, filter, stretch, 0, steps, -start, 1, *outputs) < steps:
            return None
    return float(filter[2, recursions.OFFSET] + filter[2, recursions.LEVEL])


def _as_live_stream(sequence: Sequence, probabilities: Floats) -> tuple[Floats, list[Piece]]:
    """Filter past impossible steps. Return the evidence, with those blank, and the paths."""
    bank = Bank(sequence.expanded, max_window=sequence.steps + 1)
    slot = bank.open()
    evidence = sequence.evidence(0, sequence.steps).copy()
    times = NO_TIMES if sequence.times is None else sequence.times
    settled = bank.run(np.full(sequence.steps, slot), evidence, times, probabilities, NO_TABLE)
    return evidence, [*(each.piece for each in settled), bank.end(slot)]


def _episodes(sequence: Sequence) -> Iterator[Sequence]:
    """Split an impossible sequence into possible ones."""
    evidence, paths = _as_live_stream(sequence, NO_TABLE)
    times = NO_TIMES if sequence.times is None else sequence.times
    for start, stop in pairwise(accumulate((path.end for path in paths), initial=0)):
        first = sequence.evidence(start, start + 1)[0]
        yield replace(
            of_evidence(sequence.expanded, evidence[start:stop], times[start:stop]),
            opening=sequence.expanded.reopening(first) if start else None,
        )


def of_evidence(
    expanded: ExpandedTransitions, evidence: Floats, times: Floats | None = None
) -> Sequence:
    """A sequence whose log-likelihoods, over hidden states, are already at hand."""
    table = np.require(evidence, np.float64, ["C", "W"])
    return Sequence(
        expanded, len(table), lambda a, b: table[a:b], times if expanded.timed else None
    )
