"""Slow and obviously right: enumeration of all paths, and the recursions in log space."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp


class Truth(NamedTuple):
    log_likelihood: float
    filtered: np.ndarray
    smoothed: np.ndarray
    path: np.ndarray
    path_score: float


def log(values):
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(values, float))


def _each_step(transitions, steps):
    return np.broadcast_to(log(transitions), (steps, *np.shape(transitions)[-2:]))


def score(initial, transitions, evidence, path):
    steps = np.arange(len(path))
    moves = _each_step(transitions, len(path))[steps[1:], path[:-1], path[1:]]
    return log(initial)[path[0]] + moves.sum() + evidence[steps, path].sum()


def enumerate_paths(initial, transitions, evidence):
    steps, states = evidence.shape

    def posterior(length):
        paths = np.array(list(itertools.product(range(states), repeat=length)))
        scores = np.array([score(initial, transitions, evidence, path) for path in paths])
        weights = np.exp(scores - logsumexp(scores))
        marginals = [np.bincount(column, weights, states) for column in paths.T]
        return paths, scores, np.array(marginals)

    paths, scores, smoothed = posterior(steps)
    filtered = np.array([posterior(step + 1)[2][-1] for step in range(steps)])
    return Truth(logsumexp(scores), filtered, smoothed, paths[scores.argmax()], scores.max())


def log_space(initial, transitions, evidence):
    """`transitions` is one matrix, or one for each step."""
    moves = _each_step(transitions, len(evidence))
    alpha, beta = np.zeros_like(evidence), np.zeros_like(evidence)
    alpha[0] = delta = log(initial) + evidence[0]
    pointers = []
    for step in range(1, len(evidence)):
        alpha[step] = np.logaddexp.reduce(alpha[step - 1][:, None] + moves[step]) + evidence[step]
        ways = delta[:, None] + moves[step]
        pointers.append(ways.argmax(axis=0))
        delta = ways.max(axis=0) + evidence[step]
    for step in range(len(evidence) - 1, 0, -1):
        beta[step - 1] = np.logaddexp.reduce(moves[step] + evidence[step] + beta[step], axis=1)
    path = [delta.argmax()]
    for row in reversed(pointers):
        path.append(row[path[-1]])

    def normalised(logs):
        return np.exp(logs - logsumexp(logs, axis=1, keepdims=True))

    total = logsumexp(alpha[-1])
    return Truth(
        total, normalised(alpha), normalised(alpha + beta), np.array(path[::-1]), delta.max()
    )


def random_rows(random, rows, columns, zeros=0.0):
    table = random.dirichlet(np.ones(columns), rows) * (random.random((rows, columns)) >= zeros)
    table[np.arange(rows), random.integers(columns, size=rows)] += 0.05
    return table / table.sum(axis=1, keepdims=True)
