"""Log-likelihoods that take a state at a time. NaN is missing, and gives zeros."""

import math

from streamhmm.arrays import Floats, Indices
from streamhmm.kernels.compiler import kernel

_SQUARE_OVERFLOWS = 1e150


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
            out[step, state] = ratio if score == score else 0.0
