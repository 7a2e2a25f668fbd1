"""The forms that observations may take, and the decoder's own rules."""

import copy
import math
import pickle
import sys
import tomllib
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from streamhmm import Decoder, InputError, Model
from tests.support import oracle
from tests.support.engines import GAUSSIANS, M

LETTERS = Model.from_table(tomllib.loads(M))
TWO = Model.from_table(
    tomllib.loads(GAUSSIANS + '[emissions.y]\nfamily = "poisson"\nrate = [0, 5]')
)
STUCK = Model.categorical([1, 0], np.eye(2), np.eye(2), symbols=["a", "b"])


@pytest.mark.parametrize(
    "observations",
    [
        ["a", None, "B"],
        (0, math.nan, 1),
        np.array([0, np.nan, 1]),
        np.array([[0], [np.nan], [1]], np.float32),
        np.array(["a", "nan", "b"]),
        pd.Series(["a", None, "b"], dtype="string"),
        pd.Series([0, None, 1], dtype="Int64"),
        pd.Series(["a", None, "b"], dtype="category"),
        [[0], [None], [1]],
        [{"x": "a"}, {}, {"x": "b"}],
        np.ma.array([0, 0, 1], mask=[False, True, False]),
        {"x": ["a", None, "b"], "other": [1, 2, 3]},
        pd.DataFrame({"any name": ["a", None, "b"]}),
    ],
)
def test_forms_of_one_input(observations):
    assert LETTERS.filter(observations)[:, 0].round(6).tolist() == [0.727273, 0.709091, 0.395866]


def test_generators_and_texts_of_letters():
    for observations in ("abb", iter("abb"), map(int, "011")):
        assert LETTERS.log_likelihood(observations) == pytest.approx(-2.445301)


def test_readings_that_carry_names_are_matched_by_name_and_not_by_place():
    frame = pd.DataFrame({"y": [9, 0], "time": [0, 1], "x": [1, 8]})
    expected, records = TWO.filter({"x": [1, 8], "y": [9, 0]}), frame.to_records()
    assert_array_equal(TWO.filter(records), expected)
    for rows in ([row for _, row in frame.iterrows()], list(frame.itertuples()), list(records)):
        decoder = Decoder(TWO)
        assert_array_equal([decoder.update(row).probabilities for row in rows], expected)
        assert_array_equal(TWO.filter(rows), expected)


def test_a_classifiers_columns_are_matched_to_states_by_name():
    table = LETTERS.to_table() | {"emissions": {"x": {"family": "classifier"}}}
    scores = pd.DataFrame({"s1": [0.1], "s0": [0.9]})
    assert_allclose(Model.from_table(table).filter(scores), [[0.9, 0.1]])


def test_numbers_are_not_partly_indices_and_partly_names():
    dice = Model.categorical([1], [[1]], [[0.8, 0.2]], symbols=["1", "2"])
    assert dice.log_likelihood(["1", "2"]) == dice.log_likelihood([0, 1])
    with pytest.raises(InputError, match="step 1: 2 is not an index from 0 to 1"):
        dice.filter([1, 2])


@pytest.mark.parametrize("wrong", [0, 2.5, math.nan, None, "10"])
def test_a_window_is_a_whole_number(wrong):
    with pytest.raises(InputError, match="max_window should be a whole number, 1 or more"):
        Decoder(LETTERS, max_window=wrong)


@pytest.mark.parametrize("window", [1e4, 10**400, math.inf, np.uint8(200)])
def test_windows_of_any_type_and_size(window):
    decoder = Decoder(STUCK, max_window=window)
    decoder.update_many("a" * 150)
    assert [(piece.reason, piece.end) for piece in decoder.end()] == [("ended", 150)]


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda d: pickle.loads(pickle.dumps(d))]
)
def test_a_copy_of_a_decoder_goes_its_own_way(clone):
    def rest(decoder):
        last = [decoder.update(each) for each in "bba"][-1]
        pieces = [(p.start, p.reason, p.states.tolist(), p.times.size) for p in decoder.end()]
        return last.step, last.log_likelihood, last.smoothed.probabilities.tolist(), pieces

    original = Decoder(LETTERS, max_window=3, smoothing_lag=4)
    original.update_many("abaabab")
    assert rest(clone(original)) == rest(original)


def test_threads_that_share_a_decoder_lose_no_step():
    decoder, readings = Decoder(LETTERS, max_window=50), LETTERS.sample(70, seed=1).observations

    def feed(_):
        decoder.update_many(readings)
        return decoder.traceback()

    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(3) as pool:
            pieces = [piece for found in pool.map(feed, range(2000)) for piece in found]
    finally:
        sys.setswitchinterval(usual)
    steps = [step for piece in pieces + decoder.end() for step in range(piece.start, piece.end)]
    assert sorted(steps) == list(range(140_000))


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64, ">i4"])
def test_strided_and_read_only_indices(dtype):
    indices = np.array([0, 9, 1, 9, 1], dtype)[::2]
    indices.flags.writeable = False
    assert_array_equal(LETTERS.smooth(indices), LETTERS.smooth(list("abb")))
    assert_array_equal(Decoder(LETTERS).update_many(indices), LETTERS.filter(list("abb")))


@pytest.mark.parametrize(
    "wrong", [["a", "z"], np.array([0, 2]), np.array([0, -1]), [0, 0.5], [0, True]]
)
def test_an_unknown_symbol_is_named_with_its_step_and_changes_nothing(wrong):
    decoder = Decoder(LETTERS)
    with pytest.raises(InputError, match="x: step 1: unknown symbol"):
        decoder.update_many(wrong)
    assert decoder.update("a").step == 0


def test_symbols_that_are_numbers_are_found_by_value():
    dice = Model.categorical([0.5, 0.5], np.eye(2), [[0.8, 0.2], [0.3, 0.7]], symbols=[1, 2])
    assert dice.filter(np.array([1]))[0, 0] == dice.filter(["1"])[0, 0] == pytest.approx(8 / 11)
    assert set(dice.sample(50, 1).observations) == {1, 2}


def test_several_inputs_are_independent_given_the_state():
    x, y = np.array([0.5, np.nan, 9, 4]), np.array([0, 0, np.nan, 3])
    evidence = np.nan_to_num(stats.norm.logpdf(x[:, None], [0, 10]), neginf=-np.inf)
    evidence += np.nan_to_num(stats.poisson.logpmf(y[:, None], [0, 5]), neginf=-np.inf)
    truth = oracle.enumerate_paths(TWO.initial, TWO.transitions, evidence)
    for observations in ({"y": y, "x": x}, pd.DataFrame({"y": y, "x": x}), np.column_stack([x, y])):
        assert TWO.log_likelihood(observations) == pytest.approx(truth.log_likelihood)
    decoder = Decoder(TWO)
    one_by_one = [
        decoder.update(each) for each in ({"x": 0.5, "y": 0}, {"y": 0}, (9, None), [4, 3])
    ]
    assert_allclose([each.probabilities for each in one_by_one], truth.filtered)


@pytest.mark.parametrize(
    ("observations", "message"),
    [
        ({"x": [1]}, "no column 'y'"),
        ({"x": [1], "y": [1, 2]}, "equally long"),
        ({"x": [np.inf], "y": [1]}, "x: step 0: inf is not finite"),
        ({"x": [1], "y": np.array([1.5])}, "y: step 0: 1.5 is not a count"),
        ([1, 2, 3], "a column for each of x, y"),
    ],
)
def test_wrong_columns(observations, message):
    with pytest.raises(InputError, match=message):
        TWO.filter(observations)


def test_no_observations():
    assert LETTERS.log_likelihood([]) == 0
    assert LETTERS.filter([]).shape == LETTERS.smooth([]).shape == (0, 2)
    assert LETTERS.viterbi([]).states.shape == (0,)
    assert [(p.start, p.reason, len(p.states)) for p in Decoder(LETTERS).end()] == [(0, "ended", 0)]


def test_an_impossible_sequence_is_read_as_a_live_stream_would_be():
    readings, decoder = list("abbbbb"), Decoder(STUCK)
    estimates = [decoder.update(each) for each in readings]
    assert [each.impossible for each in estimates] == [False, True, True, False, False, False]
    assert [each.step for each in estimates] == [0, 1, 2, 0, 1, 2]
    assert [piece.states.tolist() for piece in decoder.end()] == [[0, 0, 0], [1, 1, 1]]
    for observations in (readings, np.array([0, 1, 1, 1, 1, 1])):
        assert STUCK.log_likelihood(observations) == -math.inf
        assert STUCK.viterbi(observations).states.tolist() == [0, 0, 0, 1, 1, 1]
        for probabilities in (STUCK.filter(observations), STUCK.smooth(observations)):
            assert_array_equal(probabilities, [each.probabilities for each in estimates])


@pytest.mark.parametrize("traces_back", [True, False])
def test_a_million_steps_take_no_memory(traces_back):
    decoder, readings = Decoder(LETTERS), np.zeros(1000, int)
    for _ in range(20):
        decoder.update_many(readings)
    tracemalloc.start()
    for _ in range(980):
        last = decoder.update_many(readings)[-1]
        if traces_back:
            decoder.traceback()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert last[0] == pytest.approx(0.942285, abs=1e-6)
    assert held < 500_000


def test_forecasts():
    decoder = Decoder(LETTERS)
    assert decoder.forecast(1).tolist() == [0.5, 0.5]
    decoder.update("a")
    assert [round(decoder.forecast(steps)[0], 6) for steps in (1, 2)] == [0.709091, 0.696364]


def test_fixed_lag_smoothing_recovers_a_state_that_an_outlier_left_behind():
    apart = Model.gaussian([0.5, 0.5], np.eye(2), [0, 10], [1, 1])
    decoder = Decoder(apart, smoothing_lag=2)
    decoder.update_many([1000, 5, 5, -990])
    assert decoder.smoothed.step == 1
    assert_allclose(decoder.smoothed.probabilities, [0.5, 0.5], atol=1e-9)


def test_samples_follow_the_model():
    states, observations = TWO.sample(100_000, seed=1)
    assert_array_equal(states, TWO.sample(100_000, seed=1).states)
    assert states[1:][states[:-1] == 1].mean() == pytest.approx(0.8, abs=0.01)
    assert observations["x"][states == 1].mean() == pytest.approx(10, abs=0.03)
    assert observations["y"][states == 1].mean() == pytest.approx(5, abs=0.05)
