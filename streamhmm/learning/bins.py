"""Where to cut a number into bins."""

import math

import numpy as np

from streamhmm.arrays import Floats, Indices
from streamhmm.learning.dataset import UNLABELLED
from streamhmm.model.column_summary import ColumnSummary

_CUTS_TRIED = 256


def level_edges(column: ColumnSummary, most: int) -> Floats:
    """Bins that follow the readings."""
    distinct, counts = np.unique(column.present, return_counts=True)
    # By the root of its count, one very common value does not use up most of the bins.
    cuts = [0]
    for cut in _spaced(np.sqrt(counts), most):
        if distinct[cut] - distinct[cuts[-1]] >= _narrowest(column):
            cuts.append(cut)
    return _edges(distinct, cuts[1:])


def every_edge(column: ColumnSummary) -> Floats:
    return _edges(column.distinct, list(range(1, len(column.distinct))))


def telling_edges(values: Floats, labels: Indices, most: int) -> Floats:
    """The cuts that tell most about the labels, found one at a time while they beat chance."""
    known = ~np.isnan(values) & (labels != UNLABELLED)
    distinct, which, counts = np.unique(values[known], return_inverse=True, return_counts=True)
    if len(distinct) < 2:
        return _edges(distinct, [])
    tried = np.union1d(_spaced(counts, _CUTS_TRIED), _spaced(np.ones(len(counts)), _CUTS_TRIED))
    bounds = np.concatenate([[0], tried, [len(distinct)]])
    states = labels.max() + 1
    cell = bounds.searchsorted(which, side="right") * states + labels[known]
    below = np.bincount(cell, minlength=len(bounds) * states).reshape(-1, states).cumsum(axis=0)

    places, chosen = np.arange(1, len(bounds) - 1), np.array([0, len(bounds) - 1])
    while len(chosen) <= most:
        after = chosen.searchsorted(places)
        left, right = below[places] - below[chosen[after - 1]], below[chosen[after]] - below[places]
        gain = _entropy(left + right) - _entropy(left) - _entropy(right)
        if len(chosen) > 2 and gain.max() < states * math.log(known.sum()) / 2:
            break
        chosen = np.union1d(chosen, places[gain.argmax()])
    return _edges(distinct, bounds[chosen[1:-1]].tolist())


def log_widths(column: ColumnSummary, edges: Floats) -> Floats:
    """What turns each bin's probability into a density, so that it compares with a Gaussian's."""
    reach = column.resolution / 2
    ends = np.concatenate([column.distinct[:1] - reach, edges, column.distinct[-1:] + reach])
    return np.log(np.maximum(np.diff(ends), _narrowest(column)))


def _narrowest(column: ColumnSummary) -> float:
    """The width of a bin that is as dense as the narrowest Gaussian."""
    return column.floor * math.sqrt(math.tau)


def _entropy(counts: Indices) -> Floats:
    """Of each row, times the row's total."""
    totals = counts.sum(axis=1, keepdims=True)
    nats: Floats = (counts * np.log(np.maximum(totals, 1) / np.maximum(counts, 1))).sum(axis=1)
    return nats


def _spaced(weights: Floats | Indices, parts: int) -> list[int]:
    """The indices at which new parts of about equal weight begin."""
    if len(weights) <= parts:
        return list(range(1, len(weights)))
    cuts = np.cumsum(weights).searchsorted(np.arange(1, parts) / parts * weights.sum()) + 1
    return sorted(set(np.minimum(cuts, len(weights) - 1).tolist()))


def _edges(distinct: Floats, cuts: list[int]) -> Floats:
    if not cuts:
        return np.array([distinct.max(initial=0) + 1.0])
    return np.array([_between(distinct[cut - 1], distinct[cut]) for cut in cuts])


def _between(low: float, high: float) -> float:
    """A number with few digits, near the middle."""
    middle, slack = (low + high) / 2, (high - low) / 4
    shortened = (float(f"{middle:.{digits}g}") for digits in range(1, 17))
    return next((edge for edge in shortened if abs(edge - middle) < slack and edge > low), high)
