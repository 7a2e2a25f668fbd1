"""The forward and Viterbi algorithms, worked as in a textbook. Plain text, never wrapped."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from rich.cells import cell_len

from streamhmm.cli.views.text import printable
from streamhmm.inference.textbook import Tables

_FLOAT_RANGE = 700  # as a natural logarithm
_DIGITS_RANGE = 1e5  # beyond this, a logarithm no longer holds nine digits of its number


def probability(log: float) -> str:
    """Zero only if it is zero, however far below the smallest float it lies."""
    if abs(log) < _FLOAT_RANGE or log == -math.inf:
        return f"{math.exp(log):.12g}"
    if abs(log) > _DIGITS_RANGE:
        return f"exp({log:.12g})"
    exponent, rest = divmod(log / math.log(10), 1)
    mantissa, _, carry = f"{10**rest:.8e}".partition("e")
    return f"{mantissa}e{int(exponent) + int(carry):+d}"


def worked(
    tables: Tables, states: Sequence[str], observations: Sequence[str], *, merged: bool
) -> Iterator[str]:
    """`merged` says that the states have minimum stays, which the recursions also count."""
    names, last = [printable(state) for state in states], len(observations) - 1
    path = [names[state] for state in tables.path]

    def table(cells: list[list[str]]) -> Iterator[str]:
        rows = [[str(t), printable(observations[t]), *row] for t, row in enumerate(cells)]
        return _aligned([["step", "observed", *names], *rows])

    yield "Forward: alpha[t, j] = P(observations up to t, state j at t)"
    yield "  alpha[0, j] = initial[j] * emission[j, o(0)]"
    yield "  alpha[t, j] = sum over i of alpha[t-1, i] * transition[i, j] * emission[j, o(t)]\n"
    yield from table([list(map(probability, row)) for row in tables.log_alpha])
    total = float(np.logaddexp.reduce(tables.log_alpha[-1]))
    yield f"\nLikelihood, the sum of the last row: {_with_log(total)}\n"

    yield "Viterbi: delta[t, j] = P(observations up to t, the best path that is in state j at t)"
    yield "  delta[t, j] = max over i of delta[t-1, i] * transition[i, j] * emission[j, o(t)]\n"
    yield from table([list(map(probability, row)) for row in tables.log_delta])

    yield "\nBack-pointers: psi[t, j] = the state i that gave that maximum\n"
    reached = np.isfinite(tables.log_delta)
    yield from table(
        [
            [names[i] if t and reached[t, j] else "-" for j, i in enumerate(row)]
            for t, row in enumerate(tables.psi)
        ]
    )

    yield "\nTraceback\n"
    reasons = [f"psi[{t + 1}, {path[t + 1]}]" for t in range(last)] + ["the largest delta"]
    steps = [[str(t), path[t], reasons[t]] for t in range(last, -1, -1)]
    for t in range(last):
        if tables.psi[t + 1, tables.path[t + 1]] != tables.path[t]:
            steps[last - t][2] = f"the min_dwell of {path[t + 1]}"
    yield from _aligned([["step", "state", "from"], *steps])
    yield f"\nBest path: {' '.join(path)}"
    yield f"Its probability, with the observations: {_with_log(tables.log_delta[-1].max())}"
    if merged:
        yield "\nWith min_dwell, a transition also depends on how long the state has lasted."


def _with_log(log: float) -> str:
    return f"{probability(log)} (log {log:.12g})"


def _aligned(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [c + " " * (width - cell_len(c)) for c, width in zip(row, widths, strict=True)]
        yield f"  {'  '.join(cells)}".rstrip()
