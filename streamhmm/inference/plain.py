"""The recursions as their formulas read. Start here: `kernels/` gets the same results, faster.

Everything is a logarithm, so a product is `+` and a sum is `log_sum`. `initial[j]` is the chance
of starting in state j, `moves[i, j]` that of going from i to j, and `evidence[t, j]` that of
step t's reading in state j.
"""

import numpy as np

from streamhmm.arrays import Floats, Indices

log_sum = np.logaddexp.reduce


def forward(initial: Floats, moves: Floats, evidence: Floats) -> Floats:
    """alpha[t, j] = P(readings up to t, state j at t). The last row sums to the likelihood."""
    alpha = [initial + evidence[0]]
    for row in evidence[1:]:
        alpha.append(log_sum(alpha[-1][:, None] + moves, axis=0) + row)
    return np.array(alpha)


def backward(moves: Floats, evidence: Floats) -> Floats:
    """beta[t, i] = P(readings after t | state i at t)"""
    beta = np.zeros_like(evidence)
    for t in reversed(range(len(evidence) - 1)):
        beta[t] = log_sum(moves + evidence[t + 1] + beta[t + 1], axis=1)
    return beta


def normalised(logs: Floats) -> Floats:
    """Rows of probabilities: the filtered ones from alpha, the smoothed ones from alpha + beta."""
    return np.exp(logs - log_sum(logs, axis=1, keepdims=True), dtype=np.float64)


def viterbi(initial: Floats, moves: Floats, evidence: Floats) -> tuple[Floats, Indices]:
    """delta[t, j] scores the best path that is in j at t, and psi[t, j] is its state before."""
    delta, psi = [initial + evidence[0]], [np.zeros(len(initial), np.intp)]
    for row in evidence[1:]:
        ways_in = delta[-1][:, None] + moves
        delta.append(ways_in.max(axis=0) + row)
        psi.append(ways_in.argmax(axis=0))
    return np.array(delta), np.array(psi)


def traceback(psi: Indices, last: int) -> Indices:
    """The best path that ends in state `last`. The best of all ends in the largest delta."""
    path = [last]
    for row in psi[:0:-1]:
        path.append(row[path[-1]])
    return np.array(path[::-1])


def merged_steps(delta: Floats, psi: Indices) -> int:
    """How many steps are final, because the best paths into all possible states agree on them."""
    paths = np.array([traceback(psi, int(last)) for last in np.flatnonzero(delta[-1] > -np.inf)])
    return int((paths == paths[0]).all(axis=0).sum())
