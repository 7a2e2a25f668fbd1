"""Log-likelihoods, for any float64. NaN is missing and gives zeros, as does an invalid code."""

import math

import numpy as np

from streamhmm.arrays import Floats, Indices
from streamhmm.kernels import lanes
from streamhmm.kernels.compiler import inline, kernel
from streamhmm.kernels.lanes import LANES, load

_SQUARE_OVERFLOWS = 1e150
_LARGEST_COUNT = 1e300  # the log of a larger one's factorial overflows
_LARGEST_SCORE = 1.001  # a probability, give or take its rounding


@inline
def row_for(value: float, table: Floats) -> int:
    """The row that `value` counts to, or else the last. Only so may a value become an index."""
    last = len(table) - 1
    row = int(value) if 0 <= value < last else last
    return row if row == value else last


@kernel
def look_up(values: Floats, table: Floats, out: Floats) -> None:
    """Row `value` of `table`, whose rows are padded and whose last row is for missing."""
    states, width = out.shape[1], table.shape[1]
    for lane in range(0, states, LANES):
        for step in range(len(out)):
            row = load(table, row_for(values[np.uintp(step), 0], table) * width + lane)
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
    """`table` has rows of rate and log rate. A count may be a fraction: the mean over a tick."""
    for step in range(len(out)):
        count = _LARGEST_COUNT if values[step, 0] > _LARGEST_COUNT else values[step, 0]
        log_factorial = math.lgamma(count + 1)
        for state in range(out.shape[1]):
            gain = count * table[1, state] if count > 0 else 0.0
            out[step, state] = gain - table[0, state] - log_factorial if count >= 0 else 0.0


@kernel
def student_t(values: Floats, table: Floats, out: Floats) -> None:
    """`table` has rows of mean, scale * sqrt df, (df + 1) / 2, and log-density at the mean."""
    for step in range(len(out)):
        value = values[step, 0]
        for state in range(out.shape[1]):
            distance = abs(value - table[0, state]) / table[1, state]
            if distance < _SQUARE_OVERFLOWS:
                fall = math.log1p(distance * distance)
            else:
                fall = 2 * math.log(distance)
            out[step, state] = table[3, state] - table[2, state] * fall if value == value else 0.0


@kernel
def joint_gaussian(
    values: Floats, seen: Indices, mean: Floats, whitening: Floats, peak: Floats, out: Floats
) -> None:
    """Over the columns `seen`. Each state's `whitening` is the inverse of its Cholesky factor."""
    for step in range(len(out)):
        for state in range(out.shape[1]):
            squares = 0.0
            for row in range(len(seen)):
                distance = 0.0
                for column in range(row + 1):
                    offset = values[step, seen[column]] - mean[state, seen[column]]
                    distance += whitening[state, row, column] * offset
                squares += distance * distance
            # Infinities of both signs make NaN, and only a reading beyond all reach makes those.
            out[step, state] = peak[state] - squares / 2 if squares == squares else -math.inf


@kernel
def mixture(values: Floats, parts: Floats, log_weights: Floats, out: Floats) -> None:
    """Sum `parts`, (steps, states, components), which are log-likelihoods."""
    for step in range(len(out)):
        present = False
        for column in range(values.shape[1]):
            present |= not math.isnan(values[step, column])
        for state in range(out.shape[1]):
            top, total = -math.inf, 0.0
            for part in range(parts.shape[2]):
                top = max(top, parts[step, state, part] + log_weights[state, part])
            for part in range(parts.shape[2]):
                total += math.exp(parts[step, state, part] + log_weights[state, part] - top)
            density = top + math.log(total) if top > -math.inf else top
            out[step, state] = density if present else 0.0


@kernel
def classifier(scores: Floats, floor: float, log_priors: Floats, out: Floats) -> None:
    for step in range(len(out)):
        for state in range(out.shape[1]):
            score = scores[step, state]
            ratio = math.log(max(score, floor)) - log_priors[state]
            out[step, state] = ratio if 0 <= score <= _LARGEST_SCORE else 0.0
