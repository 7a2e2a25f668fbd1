"""EM for the rates of a continuous-time chain that is seen only now and then."""

import math

import numpy as np

from streamhmm.arrays import Floats
from streamhmm.model.emissions.base import ratio
from streamhmm.model.model import Model
from streamhmm.model.transitions import Transitions

_JUMPS_IN_A_SLICE = 0.01  # the error of taking a slice of time at its middle is about its square


def learns_rates(model: Model) -> bool:
    """A shortest stay ties each step to the ones before, which these sums cannot express."""
    return model.transition_model.continuous and model.expanded.shown is None


def jumps_and_stays(model: Model, before: Floats, after: Floats, gaps: Floats) -> Floats:
    """The expected number of jumps, (from, to), with the seconds in each state on the diagonal.

    Each gap lies between a filtered row of `before` and a smoothed row of `after`.
    """
    size, transitions = len(model.states), model.transition_model
    order, total = np.argsort(gaps), np.zeros((size, size))
    for start in range(0, len(gaps), model.expanded.rows_at_once):
        rows = order[start : start + model.expanded.rows_at_once]
        lengths, firsts, which = np.unique(gaps[rows], return_index=True, return_inverse=True)
        predicted = np.einsum("ti,tij->tj", before[rows], transitions.across(lengths)[which])
        ends = before[rows, :, None] * ratio(after[rows], predicted, np.zeros(size))[:, None, :]
        total += _integrated(transitions, np.add.reduceat(ends, firsts), lengths).sum(axis=0)
    return total * (transitions.matrix + np.eye(size))


def refit_rates(sums: Floats, rates: Floats, pseudo_count: float) -> Floats:
    """From `jumps_and_stays`. A state in which no time was spent keeps its rates."""
    seconds = sums.diagonal()[:, None]
    is_seen = seconds > 1e-6 * seconds.sum()
    return ratio((sums + pseudo_count) * (rates > 0), seconds * is_seen, rates)


def _integrated(transitions: Transitions, ends: Floats, gaps: Floats) -> Floats:
    """The integral of P(s)' ends P(gap - s)' over each gap, by doubling a short slice of it."""
    jumps = transitions.matrix.sum(axis=1).max() * gaps.max()
    doublings = math.ceil(math.log2(max(1.0, jumps / _JUMPS_IN_A_SLICE)))
    slices = np.ldexp(gaps, -doublings)
    half = transitions.across(slices / 2).mT
    integral, whole = slices[:, None, None] * (half @ ends @ half), half @ half
    for _ in range(doublings):
        integral, whole = integral @ whole + whole @ integral, whole @ whole
        whole /= whole.sum(axis=1, keepdims=True)
    result: Floats = integral
    return result
