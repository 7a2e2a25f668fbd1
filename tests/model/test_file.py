"""What a model file may say, and how a wrong one is refused."""

import pickle
import tomllib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamhmm import InputError, Model
from tests.support.engines import M

TRANSITIONS = "transitions = [[0.9, 0.1], [0.2, 0.8]]"


def model(text):
    return Model.from_table(tomllib.loads(text))


def test_tables_keyed_by_name_mean_the_same_as_lists():
    named = """
    states = ["s0", "s1"]
    initial = { s1 = 0.5, s0 = 0.5 }
    transitions.s1 = { s1 = 0.8, s0 = 0.2 }
    transitions.s0 = [0.9, 0.1]
    [emissions.x]
    family = "Categorical"
    probabilities = { s0 = { a = 0.8, b = 0.2 }, s1 = { b = 0.7, a = 0.3 } }
    """
    assert model(named).to_table() == model(M).to_table()


def test_states_may_be_named_by_numbers():
    assert model(M.replace('"s0", "s1"', "1, 2")).states == ("1", "2")


def test_arrays_in_the_shapes_that_other_libraries_give():
    moves, names = np.array([[0.9, 0.1], [0.2, 0.8]]), ["s0", "s1"]
    expected = Model.gaussian([0.5, 0.5], moves, [0, 10], [2, 2]).to_table()
    for transitions, mean, std in [
        (pd.DataFrame(moves), np.array([[0], [10]]), 2),
        (pd.DataFrame(moves, names, names).iloc[::-1, ::-1], [[0], [10]], np.float32(2)),
        (moves, pd.Series({"s1": 10, "s0": 0}), {"s0": 2, "s1": 2}),
    ]:
        assert Model.gaussian([0.5, 0.5], transitions, mean, std).to_table() == expected


def test_a_model_does_not_change_with_its_arrays():
    moves = np.eye(2)
    made = Model.gaussian([1, 0], moves, [0, 10], [1, 1])
    moves[0] = 0, 1
    assert made.viterbi([0, 10]).states.tolist() == [0, 0]
    for array in (made.initial, made.transitions):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


@pytest.mark.parametrize("row", [[0.333] * 3, [0.33] * 3, [0.167, 0.333, 0.501], [0.67, 0.333, 0]])
def test_a_rounded_row_is_normalised(row):
    loaded = Model.categorical(row, np.eye(3), np.ones((3, 1)))
    assert_allclose(loaded.initial, np.array(row) / sum(row), rtol=1e-15)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[0.2, 0.8]]\n[", "[0.5, 0.4]]\n[", "transitions: s1: sums to 0.9, not 1"),
        ("[0.9, 0.1]", "[0.5, 0.497]", "transitions: s0: sums to 0.997"),
        ("[0.9, 0.1]", "[1.2, -0.2]", "transitions: s0: s1: -0.2 should be a probability"),
        ("[0.9, 0.1]", "[90, 10]", "s0: sums to 100"),
        ("[0.9, 0.1]", "[nan, 0.1]", "s0: s0: nan should be finite"),
        ("[0.9, 0.1]", '["0.9", 0.1]', "'0.9' is not a number"),
        ("[0.9, 0.1]", "[1]", "s0: needs 2 entries (s0, s1) but has 1"),
        ("[0.9, 0.1]", "{ s00 = 1 }", "unknown name 's00'; did you mean 's0'?"),
        (TRANSITIONS, "transitions.s0 = [1, 0]", "transitions: has no entry for 's1'"),
        (TRANSITIONS, "", "exactly one of transitions, rates and mean_dwell"),
        ("transitions", "transition", "unknown key 'transition'; did you mean 'transitions'?"),
        ('"s0", "s1"', '"s0", "s0"', "states: 's0' is listed twice"),
        ('"categorical"', '"categorial"', "emissions.x: family: unknown family 'categorial'; did"),
        ("symbols", "symbol", "emissions.x: unknown key 'symbol'"),
        ("[0.3, 0.7]", "[0.3, 0.6]", "emissions.x: probabilities: s1: sums to 0.9"),
        ('symbols = ["a", "b"]', "bins = [2, 1]", "bins: should be one or more edges"),
        (TRANSITIONS, "rates = [[0, -1], [1, 0]]", "rates: s0: s1: -1 should be 0 or more"),
        (TRANSITIONS, "mean_dwell = [60, 60]", "mean_dwell: s0: 60 is not a duration"),
        (TRANSITIONS, 'mean_dwell = ["1m", "1m"]\nmin_dwell.s1 = "2m"', "than its min_dwell"),
        (TRANSITIONS, 'mean_dwell = ["1m", "1m"]\nnext.s1 = "s1"', "cannot follow itself"),
        (TRANSITIONS, TRANSITIONS + "\nmin_dwell.s0 = 5000", "the limit is 4096"),
        ("states", "states states", "is not valid TOML"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_cause(tmp_path, old, new, message):
    path = tmp_path / "wrong.toml"
    path.write_text(M.replace(old, new))
    with pytest.raises(InputError) as caught:
        Model.load(path)
    assert str(caught.value).startswith(f"{path}: ")
    assert message in str(caught.value)


@pytest.mark.parametrize(("std", "message"), [(0, "0 should be above 0"), (1e-200, ".* at least")])
def test_a_deviation_too_small_to_divide_by_is_refused(std, message):
    with pytest.raises(InputError, match=f"std: s1: {message}"):
        Model.gaussian([1, 0], np.eye(2), [0, 1], [1, std])


def test_a_value_on_an_edge_goes_up():
    binned = model(M.replace('symbols = ["a", "b"]', "bins = [5]"))
    assert_array_equal(binned.filter([4.999, 5, None, 1e9]), model(M).filter(["a", "b", None, "b"]))


def test_a_model_can_go_to_another_process():
    original = model(M.replace(TRANSITIONS, 'mean_dwell = ["1h", "90m"]\nmin_dwell.s1 = "1m"'))
    assert pickle.loads(pickle.dumps(original)).to_table() == original.to_table()
