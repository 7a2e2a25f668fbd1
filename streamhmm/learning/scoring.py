"""A model run over a dataset as the daemon would run it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamhmm.arrays import Floats, Indices
from streamhmm.learning.dataset import Dataset
from streamhmm.model.model import Model

_STEPS_AT_ONCE = 1 << 14


class FilterRun(NamedTuple):
    states: Indices  # the likeliest at each step
    surprise: Floats  # 0 for a step that is impossible or has no readings
    impossible: NDArray[np.bool_]
    occupancy: Floats  # each state's share of the steps


def run_filter(model: Model, data: Dataset) -> FilterRun:
    bank, hidden = model.bank(max_window=_STEPS_AT_ONCE), len(model.expanded.initial)
    states, surprise = np.empty(len(data), np.intp), np.empty(len(data))
    impossible, occupancy = np.empty(len(data), np.bool_), np.zeros(len(model.states))
    evidence = model.evidence(data.values)
    for sequence in data.sequences():
        slot = bank.open(np.full(hidden, 1 / hidden) if data.midway else None)
        for start in range(sequence.start, sequence.stop, _STEPS_AT_ONCE):
            rows = slice(start, min(start + _STEPS_AT_ONCE, sequence.stop))
            times = data.times[rows] if model.continuous and data.times is not None else None
            steps = bank.advance(np.full(rows.stop - start, slot), evidence[rows], times)
            states[rows] = steps.probabilities.argmax(axis=1)
            surprise[rows], impossible[rows] = steps.surprise, steps.impossible
            occupancy += np.ones(len(steps.step)) @ steps.probabilities
        bank.close(slot)
    return FilterRun(states, surprise, impossible, occupancy / len(data))
