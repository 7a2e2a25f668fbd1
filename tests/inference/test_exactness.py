"""The library against enumeration, a log-space oracle and hmmlearn."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hmmlearn import hmm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from streamhmm import Decoder, Model
from streamhmm.inference import plain, sequence
from tests.support import oracle

seeded = settings(max_examples=60, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**32)
zero_shares = st.sampled_from([0.0, 0.3, 0.8])


def categorical_case(seed, states, steps, zeros):
    random = np.random.default_rng(seed)
    initial = oracle.random_rows(random, 1, states, zeros)[0]
    transitions = oracle.random_rows(random, states, states, zeros)
    probabilities = oracle.random_rows(random, states, 4, zeros)
    model = Model.categorical(initial, transitions, probabilities)
    symbols = model.sample(steps, random).observations
    missing = random.random(steps) < 0.15
    evidence = np.where(missing[:, None], 0, oracle.log(probabilities.T[symbols]))
    return model, np.where(missing, np.nan, symbols), evidence


def gaussian_case(seed, states, steps, zeros):
    random = np.random.default_rng(seed)
    initial = oracle.random_rows(random, 1, states, zeros)[0]
    transitions = oracle.random_rows(random, states, states, zeros)
    mean, std = random.normal(0, 5, states), random.uniform(0.05, 2, states)
    model = Model.gaussian(initial, transitions, mean, std)
    values = model.sample(steps, random).observations
    values += (random.random(steps) < 0.05) * random.normal(0, 30, steps)
    return model, values, stats.norm.logpdf(values[:, None], mean, std)


def assert_agrees(model, observations, evidence, truth):
    best = model.viterbi(observations)
    assert model.log_likelihood(observations) == pytest.approx(truth.log_likelihood, rel=1e-11)
    assert_allclose(model.filter(observations), truth.filtered, atol=1e-8)
    assert_allclose(model.smooth(observations), truth.smoothed, atol=1e-8)
    assert best.log_probability == pytest.approx(truth.path_score, rel=1e-11)
    achieved = oracle.score(model.initial, model.transitions, evidence, best.states)
    assert achieved == pytest.approx(truth.path_score, rel=1e-11)


@seeded
@given(seeds, st.integers(1, 3), st.integers(1, 5), zero_shares)
def test_agrees_with_enumeration_of_all_paths(seed, states, steps, zeros):
    model, observations, evidence = categorical_case(seed, states, steps, zeros)
    truth = oracle.enumerate_paths(model.initial, model.transitions, evidence)
    assert_agrees(model, observations, evidence, truth)


@seeded
@given(
    seeds,
    st.sampled_from([2, 3, 4, 8, 9, 17, 24, 70]),
    st.integers(1, 700),
    zero_shares,
    st.sampled_from([categorical_case, gaussian_case]),
)
def test_agrees_with_log_space(seed, states, steps, zeros, case):
    model, observations, evidence = case(seed, states, steps, zeros)
    truth = oracle.log_space(model.initial, model.transitions, evidence)
    assert_agrees(model, observations, evidence, truth)


@seeded
@given(
    seeds,
    st.sampled_from([2, 3, 8, 17]),
    zero_shares,
    st.lists(st.tuples(st.integers(0, 60), st.booleans()), min_size=1, max_size=25),
    st.sampled_from([categorical_case, gaussian_case]),
)
def test_any_batches_and_tracebacks_give_the_offline_values(seed, states, zeros, batches, case):
    steps = 1 + sum(size for size, _ in batches)
    model, observations, _ = case(seed, states, steps, zeros)
    decoder, pieces, taken = Decoder(model), [], 1
    filtered = [decoder.update(observations[0]).probabilities[None]]
    for size, trace_back in batches:
        filtered.append(decoder.update_many(observations[taken : taken + size]))
        taken += size
        if trace_back:
            pieces += decoder.traceback()
    assert decoder.log_likelihood == model.log_likelihood(observations)
    pieces += decoder.end()
    assert_array_equal(np.concatenate(filtered), model.filter(observations))
    assert [piece.start for piece in pieces] == [0] + [piece.end for piece in pieces[:-1]]
    assert_array_equal(
        np.concatenate([p.states for p in pieces]), model.viterbi(observations).states
    )


@seeded
@given(seeds, st.sampled_from([2, 3, 4]), zero_shares, st.integers(1, 7))
def test_a_step_is_final_as_soon_as_the_survivors_agree(seed, states, zeros, period):
    model, values, evidence = gaussian_case(seed, states, 60, zeros)
    decoder, decided = Decoder(model), 0
    delta, survivors = oracle.log(model.initial) + evidence[0], np.arange(states)[:, None]
    for step, value in enumerate(values):
        if step:
            ways = delta[:, None] + oracle.log(model.transitions)
            survivors = np.column_stack([survivors[ways.argmax(axis=0)], np.arange(states)])
            delta = ways.max(axis=0) + evidence[step]
        decoder.update(value)
        if step % period == 0:
            decided += sum(len(piece.states) for piece in decoder.traceback())
            alive = survivors[np.isfinite(delta)]
            assert decided == (alive == alive[0]).all(axis=0).sum()
            assert_array_equal(decoder.provisional().states, survivors[delta.argmax(), decided:])


@seeded
@given(seeds, st.integers(2, 9), st.integers(1, 30))
def test_only_forced_pieces_are_guesses_and_the_period_does_not_move_them(seed, window, period):
    sticky = [[0.97, 0.03], [0.03, 0.97]]
    model = Model.gaussian([0.5, 0.5], sticky, [0, 1], [1, 1])
    values = model.sample(120, seed).observations

    def pieces(every):
        decoder, found = Decoder(model, max_window=window), []
        for start in range(0, len(values), every):
            decoder.update_many(values[start : start + every])
            assert len(decoder.provisional().states) < window
            found += decoder.traceback()
        return found + decoder.end()

    def guesses(found):
        return [(piece.start, piece.states.tolist()) for piece in found if piece.reason == "forced"]

    offline, found = model.viterbi(values).states, pieces(period)
    assert [piece.start for piece in found] == [0] + [piece.end for piece in found[:-1]]
    assert guesses(found) == guesses(pieces(1))
    for piece in found:
        if piece.reason != "forced":
            assert_array_equal(piece.states, offline[piece.start : piece.end])


@pytest.mark.parametrize("states", [3, 24])
def test_agrees_with_hmmlearn_over_many_stretches(states):
    model, values, _ = gaussian_case(1, states, 30_000, 0.0)
    peer = hmm.GaussianHMM(states, implementation="log")
    emission = model.emissions["value"]
    peer.startprob_, peer.transmat_ = model.initial, model.transitions
    peer.means_, peer.covars_ = emission.mean[:, None], emission.std[:, None] ** 2
    total, smoothed = peer.score_samples(values[:, None])
    assert model.log_likelihood(values) == pytest.approx(total, rel=1e-11)
    assert_allclose(model.smooth(values), smoothed, atol=1e-6)
    assert_array_equal(model.viterbi(values).states, peer.predict(values[:, None]))


@pytest.mark.parametrize("zeros", [0.0, 0.5])
@pytest.mark.parametrize("states", [3, 17])
def test_expected_transitions_are_the_gradient_of_the_likelihood(states, zeros):
    model, _, evidence = gaussian_case(2, states, 40, zeros)
    counts = sequence.expectations(sequence.of_evidence(model.expanded, evidence)).transitions

    def total(cell, nudge):
        transitions = model.transitions.copy()
        transitions[cell] *= np.exp(nudge)
        return oracle.log_space(model.initial, transitions, evidence).log_likelihood

    assert counts.sum() == pytest.approx(39)
    for cell in [(0, 1), (2, 0), np.unravel_index(counts.argmax(), counts.shape)]:
        assert counts[cell] == pytest.approx(
            (total(cell, 1e-4) - total(cell, -1e-4)) / 2e-4, abs=1e-5
        )


def test_a_state_left_far_behind_by_an_outlier_comes_back():
    model = Model.gaussian([0.5, 0.5], [[1, 0], [0, 1]], [0, 10], [1, 1])
    filtered = model.filter([1000] + [0] * 200)
    assert filtered[0].tolist() == [0, 1]
    assert_allclose(filtered[199], [0.5, 0.5], atol=1e-9)
    assert filtered[200, 0] == pytest.approx(1)


@pytest.mark.parametrize("stay", [1.0, 0.9])
def test_a_wild_outlier_does_not_blur_states_that_it_cannot_tell_apart(stay):
    model = Model.gaussian([0.2, 0.8], [[stay, 1 - stay], [1 - stay, stay]], [0, 0], [1, 1])
    assert_allclose(model.filter([1e12, 0, 1e12]), model.filter([None] * 3), rtol=1e-13)
    assert model.viterbi([1e12, 0, 1e12]).states.tolist() == [1, 1, 1]


@pytest.mark.parametrize("leave", [1e-9, 1e-20, 1e-55])
def test_smoothing_does_not_underflow_where_changes_are_very_unlikely(leave):
    model = Model.gaussian([0.5, 0.5], [[1 - leave, leave], [leave, 1 - leave]], [0, 20], [1, 1])
    random = np.random.default_rng(0)
    values = 20 * random.integers(2, size=20_000) + random.normal(size=20_000)
    evidence = stats.norm.logpdf(values[:, None], [0, 20])
    truth = oracle.log_space(model.initial, model.transitions, evidence)
    assert_allclose(model.smooth(values), truth.smoothed, atol=1e-6)


def test_outliers_whose_log_likelihoods_add_up_to_minus_infinity_still_give_a_path():
    model = Model.gaussian([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], [0, 10], [1, 1.1])
    values = [1e154] * 8 + [0]
    assert model.log_likelihood(values) == -np.inf
    assert model.viterbi(values).states.tolist() == [1] * 8 + [0]
    for probabilities in (model.filter(values), model.smooth(values)):
        assert_allclose(probabilities[:, 1], [1] * 8 + [0], atol=1e-12)


@seeded
@given(seeds, st.sampled_from([2, 3, 17]))
def test_impossible_readings_give_the_same_bits_offline_and_live(seed, states):
    model, _, _ = categorical_case(seed, states, 1, 0.8)
    symbols, decoder = np.random.default_rng(seed).integers(4, size=1500), Decoder(model)
    assert_array_equal(model.filter(symbols), decoder.update_many(symbols))
    live = np.concatenate([piece.states for piece in decoder.end()])
    assert_array_equal(model.viterbi(symbols).states, live)
    assert_allclose(model.smooth(symbols).sum(axis=1), 1)


def test_ties_go_to_the_state_listed_first():
    model = Model.categorical([1 / 3] * 3, np.full((3, 3), 1 / 3), np.full((3, 2), 0.5))
    assert not model.viterbi([0, 1] * 2000).states.any()
    assert Decoder(model).update(1).state == "s0"


def test_tied_paths_may_differ_from_hmmlearns_but_are_as_probable():
    moves, probabilities = np.array([[0.9, 0.1], [0.1, 0.9]]), np.array([[0.8, 0.2], [0.2, 0.8]])
    model, peer = Model.categorical([0.5, 0.5], moves, probabilities), hmm.CategoricalHMM(2)
    peer.startprob_, peer.transmat_, peer.emissionprob_ = model.initial, moves, probabilities
    symbols = np.random.default_rng(1).integers(2, size=5000)
    evidence, path = np.log(probabilities.T[symbols]), model.viterbi(symbols).states
    achieved = oracle.score(model.initial, moves, evidence, path)
    assert achieved == pytest.approx(peer.decode(symbols[:, None])[0], rel=1e-12)


def test_a_processor_without_wide_vectors_gets_the_same_results(tmp_path):
    script = (
        "from tests.inference.test_exactness import *\n"
        "for zeros in (0.0, 0.5):\n"
        "    model, values, evidence = gaussian_case(3, 3, 900, zeros)\n"
        "    truth = oracle.log_space(model.initial, model.transitions, evidence)\n"
        "    assert_agrees(model, values, evidence, truth)\n"
    )
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()


@seeded
@given(seeds, st.sampled_from([1, 2, 3, 9, 20]), st.integers(1, 60), zero_shares)
def test_the_kernels_agree_with_the_plain_recursions(seed, states, steps, zeros):
    model, values, evidence = gaussian_case(seed, states, steps, zeros)
    initial, moves = oracle.log(model.initial), oracle.log(model.transitions)
    alpha, beta = plain.forward(initial, moves, evidence), plain.backward(moves, evidence)
    assert_allclose(model.log_likelihood(values), plain.log_sum(alpha[-1]))
    assert_allclose(model.filter(values), plain.normalised(alpha), atol=1e-8)
    assert_allclose(model.smooth(values), plain.normalised(alpha + beta), atol=1e-8)

    delta, psi = plain.viterbi(initial, moves, evidence)
    path, best = plain.traceback(psi, delta[-1].argmax()), model.viterbi(values)
    assert_array_equal(best.states, path)
    assert_allclose(best.log_probability, delta[-1].max())

    decoder = Decoder(model)
    decoder.update_many(values)
    decided = [state for piece in decoder.traceback() for state in piece.states]
    assert_array_equal(decided, path[: plain.merged_steps(delta, psi)])
