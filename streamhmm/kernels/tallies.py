"""Sums over steps, weighted for each state. Missing values are left out; sums have padded rows."""

import numpy as np

from streamhmm.arrays import Floats
from streamhmm.kernels import lanes
from streamhmm.kernels.compiler import kernel
from streamhmm.kernels.densities import row_for
from streamhmm.kernels.lanes import LANES, load, load_some, store

_TOO_FAR = 1e140  # beyond any reading that is learned from; a sum of such squares may overflow


@kernel
def symbols(values: Floats, weights: Floats, sums: Floats) -> None:
    """Add each step's weights to row `value` of `sums`, whose last row is for missing."""
    states, width = weights.shape[1], sums.shape[1]
    for step in range(len(weights)):
        at = row_for(values[np.uintp(step), 0], sums) * width
        for lane in range(0, states, LANES):
            weight = load_some(weights, step * states + lane, states - lane)
            store(sums, at + lane, load(sums, at + lane) + weight)


@kernel
def moments(values: Floats, centre: float, weights: Floats, sums: Floats) -> None:
    """Fill three rows: the weight, and the first and second moments about `centre`."""
    states, width = weights.shape[1], sums.shape[1]
    for lane in range(0, states, LANES):
        total, first, second = lanes.splat(0.0), lanes.splat(0.0), lanes.splat(0.0)
        for step in range(len(weights)):
            offset = values[np.uintp(step), 0] - centre
            if abs(offset) < _TOO_FAR:
                weight = load_some(weights, step * states + lane, states - lane)
                total = total + weight
                first = lanes.multiply_add(weight, offset, first)
                second = lanes.multiply_add(weight, offset * offset, second)
        store(sums, lane, total)
        store(sums, width + lane, first)
        store(sums, 2 * width + lane, second)
