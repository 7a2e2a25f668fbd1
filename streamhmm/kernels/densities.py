"""Log-likelihoods of the commonest emission families. NaN is missing, and gives zeros."""

import math

import numpy as np

from streamhmm.arrays import Floats
from streamhmm.kernels import lanes
from streamhmm.kernels.compiler import kernel
from streamhmm.kernels.lanes import LANES, load


@kernel
def look_up(values: Floats, table: Floats, out: Floats) -> None:
    """Row `value` of `table`, whose rows are padded and whose last row is for missing."""
    states, width = out.shape[1], table.shape[1]
    for lane in range(0, states, LANES):
        for step in range(len(out)):
            value = values[np.uintp(step), 0]
            symbol = int(value) if value == value else len(table) - 1
            row = load(table, symbol * width + lane)
            lanes.store_some(out, step * states + lane, states - lane, row)


@kernel
def gaussian(values: Floats, table: Floats, out: Floats) -> None:
    """`table` has padded rows of mean, 1 / (deviation * sqrt 2), and log-density at the mean."""
    states, width = out.shape[1], table.shape[1]
    for lane in range(0, states, LANES):
        mean, sharpness = load(table, lane), load(table, width + lane)
        peak = load(table, 2 * width + lane)
        for step in range(len(out)):
            distance = (values[np.uintp(step), 0] - mean) * sharpness
            square = distance * distance
            row = lanes.if_greater(square, -1.0, peak - square, 0.0)  # NaN is not greater
            lanes.store_some(out, step * states + lane, states - lane, row)


@kernel
def poisson(values: Floats, table: Floats, out: Floats) -> None:
    """`table` has rows of rate and log rate."""
    for step in range(len(out)):
        count = values[step, 0]
        log_factorial = math.lgamma(count + 1)
        for state in range(out.shape[1]):
            gain = count * table[1, state] if count > 0 else 0.0
            out[step, state] = gain - table[0, state] - log_factorial if count == count else 0.0
