"""Continuous time and shortest stays."""

from itertools import groupby

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.linalg import expm

from streamhmm import Decoder, InputError, Model
from tests.support import oracle

RATES = np.array([[0, 0.5, 0], [0.01, 0, 2.0], [1e-4, 0, 0]])


def model(**moves):
    emission = {"family": "gaussian", "mean": [0, 2, 4], "std": [1, 1, 1]}
    return Model.from_table({"states": list("abc"), "emissions": {"x": emission}, **moves})


def stays(path):
    return [(state, len(list(run))) for state, run in groupby(path.tolist())]


def test_real_gaps_against_the_matrix_exponential():
    random, timed = np.random.default_rng(1), model(rates=RATES)
    gaps = random.choice([0, 1e-3, 0.7, 5, 1e4], 5000) * random.uniform(0.5, 1, 5000)
    times, values = gaps.cumsum(), random.normal(2, 2, 5000)
    generator = RATES - np.diag(RATES.sum(axis=1))
    matrices = expm(generator * np.diff(times, prepend=0)[:, None, None]).clip(0)
    truth = oracle.log_space(timed.initial, matrices, stats.norm.logpdf(values[:, None], [0, 2, 4]))

    assert timed.log_likelihood(values, times) == pytest.approx(truth.log_likelihood, rel=1e-9)
    assert_allclose(timed.smooth(values, times), truth.smoothed, atol=1e-7)
    assert_array_equal(timed.viterbi(values, times).states, truth.path)
    decoder = Decoder(timed)
    first = [decoder.update(values[step], times[step]).probabilities for step in range(9)]
    assert_array_equal(
        [*first, *decoder.update_many(values[9:], times[9:])], timed.filter(values, times)
    )


def test_times_are_required_and_go_forwards():
    timed = model(rates=RATES)
    moments = np.array(["2026-01-01T00:00:00", "2026-01-01T00:00:10"], "datetime64[ms]")
    assert_allclose(timed.filter([0, 1], moments), timed.at_interval(10).filter([0, 1]))
    with pytest.raises(InputError, match="needs times"):
        timed.filter([0, 1])
    with pytest.raises(InputError, match="backwards at step 1"):
        timed.filter([0, 1], moments[::-1])


def test_mean_dwell_and_next_are_rates():
    given = model(mean_dwell=["90m", "10s", "forever"], next={"a": "b", "b": {"a": 0.2, "c": 0.8}})
    assert_allclose(given.transition_model.matrix, [[0, 1 / 5400, 0], [0.02, 0, 0.08], [0, 0, 0]])
    assert_allclose(model(mean_dwell=["1s"] * 3).transition_model.matrix, (1 - np.eye(3)) / 2)


def test_the_mean_stay_includes_the_shortest():
    stepped = model(mean_dwell=["100s"] * 3, min_dwell={"b": "60s"}).at_interval(2)
    lengths = [
        length for state, length in stays(stepped.sample(400_000, 1).states)[:-1] if state == 1
    ]
    assert min(lengths) == 30
    assert 2 * np.mean(lengths) == pytest.approx(100, rel=0.04)


def test_a_shortest_stay_is_the_best_path_among_those_that_keep_it():
    transitions = np.full((3, 3), 1 / 3)
    limited = model(transitions=transitions, min_dwell={"b": 3})
    values = np.array([0, 2.2, 0.1, 0, 2, 2, 0.9, 4])
    evidence = stats.norm.logpdf(values[:, None], [0, 2, 4])

    def score(path):
        runs = stays(path)
        if any(state == 1 and length < 3 for state, length in runs[:-1]):
            return -np.inf
        certain = sum(min(length - 1, 2) for state, length in runs if state == 1)
        return oracle.score(limited.initial, transitions, evidence, path) + certain * np.log(3)

    paths = np.indices([3] * len(values)).reshape(len(values), -1).T
    scores = np.array([score(path) for path in paths])
    weights = np.exp(scores - np.logaddexp.reduce(scores))
    assert_array_equal(limited.viterbi(values).states, paths[scores.argmax()])
    assert_allclose(limited.smooth(values), [np.bincount(column, weights) for column in paths.T])
    assert Decoder(limited).update(2).probabilities.shape == (3,)


def test_a_shortest_stay_in_real_time():
    random = np.random.default_rng(2)
    times, values = random.uniform(0.1, 3, 2000).cumsum(), random.normal(2, 3, 2000)
    path = (
        model(mean_dwell=["5s", "25s", "5s"], min_dwell={"b": "20s"}).viterbi(values, times).states
    )
    changes = np.flatnonzero(np.diff(path, prepend=-1))
    durations = np.diff(times[changes])[path[changes[:-1]] == 1]
    assert len(durations) > 5
    assert durations.min() >= 20
