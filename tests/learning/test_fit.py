import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from streamhmm import InputError, Model, evaluate, fit
from tests.support.datasets import OFFICE_INPUTS, office, washer_days
from tests.support.families import model_of, with_gaps
from tests.support.needs import shared

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
QUICK = {"false_alarm_rate": None}


def sticky_path(steps, states, random):
    return np.repeat(random.integers(0, states, steps // 25), 25)


@pytest.mark.parametrize("family", [None, "poisson"])
@pytest.mark.parametrize(("states", "best"), [(2, -341.8787), (3, -328.5275)])
def test_earthquakes_reach_the_published_likelihood(states, best, family):
    counts = pd.read_csv(shared("data/earthquakes/earthquakes.csv"))["count"]
    result = fit(counts, states=states, family=family, **QUICK)
    assert result.log_likelihood == pytest.approx(best, abs=0.1)
    assert result.saved_log_likelihood == pytest.approx(result.model.log_likelihood(counts))
    if states == 3:
        assert_allclose(result.model.emissions["value"].rate, [13.134, 19.713, 29.710], atol=0.1)


def test_the_office_is_decoded_as_well_as_its_authors_did():
    training, test = office("training"), office("test")
    model = fit(training[OFFICE_INPUTS], training["Occupancy"], **QUICK).model
    assert evaluate(model, test, test["Occupancy"]).filter.accuracy >= 0.978


def test_one_office_label_in_fifty_is_nearly_enough():
    training, test = office("training"), office("test")
    labels = training["Occupancy"].where(np.arange(len(training)) % 50 == 0)
    model = fit(training[OFFICE_INPUTS], labels, **QUICK).model
    assert evaluate(model, test, test["Occupancy"]).filter.accuracy >= 0.97


@pytest.mark.parametrize("labelled", [True, False])
def test_two_days_of_a_washer_find_the_cycles_of_two_more(labelled):
    def joined(days):
        _, watts, truth = zip(*days, strict=True)
        return np.concatenate(watts), np.concatenate(truth), list(map(len, watts))

    watts, truth, lengths = joined(washer_days()[:2])
    model = fit(watts, truth if labelled else None, states=2, lengths=lengths, **QUICK).model
    watts, truth, lengths = joined(washer_days()[2:])
    result = evaluate(model, watts, truth, lengths=lengths)
    assert result.path.changes == result.filter.changes == result.true_changes == 4
    assert result.memoryless.changes > 100


@pytest.mark.parametrize("fitted", [(0, 2), (2, 3)])
def test_other_days_of_the_washer_serve_as_well(fitted):
    days = washer_days()
    seen, unseen = ([days[at][1:] for at in range(4) if (at in fitted) == side] for side in (1, 0))
    model = fit(*np.hstack(seen), **QUICK).model
    assert evaluate(model, *np.hstack(unseen)).filter.changes == 4


def test_one_stray_reading_does_not_end_a_long_stay():
    path = np.repeat([0, 1, 0], [8000, 500, 8000])
    model = fit(900.0 * path, path, family="bins", **QUICK).model
    assert model.filter([0, 0, 0, 900, 0, 900, 900]).argmax(axis=1)[:5].tolist() == [0] * 5
    assert model.filter([0, 0, 0, 900, 900])[-1, 1] > 0.9


def test_event_codes_are_told_apart_whatever_their_order():
    random = np.random.default_rng(0)
    path = sticky_path(2000, 2, random)
    codes = 2 * random.integers(0, 10, 2000) + (path ^ (random.random(2000) < 0.1))
    model = fit(codes, states=2, **QUICK).model
    assert evaluate(model, codes, path).path.accuracy > 0.95


def test_three_gaussians_on_two_values_are_finite_and_load(tmp_path):
    fit([0, 0, 0, 10, 10, 10], states=3, family="gaussian").model.save(tmp_path / "m.toml")
    assert np.isfinite(Model.load(tmp_path / "m.toml").log_likelihood([0, 5, 10]))


def test_a_symbol_that_training_lacks_is_unlikely_but_possible():
    for options in ({"states": 2}, {"labels": list("xxxxyyyy")}):
        model = fit(list("aaaabbbb"), symbols={"value": list("abc")}, **options).model
        assert -np.inf < model.log_likelihood(list("acb")) < model.log_likelihood(list("aab"))
    assert np.isfinite(
        fit([0, 0, 2, 2], [0, 0, 1, 1], family="categorical").model.log_likelihood([1])
    )


def test_the_low_state_has_the_same_name_for_any_seed():
    readings = np.random.default_rng(0).normal(np.repeat([500, 2], 50), 1)
    for seed in range(10):
        model = fit(readings, states=["low", "high"], seed=seed, **QUICK).model
        assert model.states[model.viterbi([2]).states[0]] == "low"
        assert_allclose(model.initial, 0.5, atol=0.01)


def test_a_seed_repeats_its_model():
    _, data = with_gaps(model_of("student_t"), 400)
    assert (
        fit(data, states=2, seed=3).model.to_table() == fit(data, states=2, seed=3).model.to_table()
    )


SHAPES = {
    "gaussian": lambda path, random: random.normal(3 * path, 1),
    "student_t": lambda path, random: 5 * path + random.standard_t(1.5, len(path)),
    "poisson": lambda path, random: random.poisson(np.array([0.3, 4, 12])[path]),
    "categorical": lambda path, random: np.array(list("abcde"))[
        path + random.binomial(2, 0.15, len(path))
    ],
    "tied": lambda path, random: (
        random.normal(0, 3, (len(path), 1)) + random.normal(np.outer(path, [1, -1]), 0.5)
    ),
}


@pytest.mark.parametrize("family", SHAPES)
def test_the_family_and_the_number_of_states_are_found(family):
    random = np.random.default_rng(0)
    path = sticky_path(2000, 3, random)
    data = SHAPES[family](path, random)
    result = fit(data, states="auto", **QUICK)
    assert (result.family, len(result.model.states)) == (family, 3)
    assert evaluate(result.model, data, path).path.accuracy > 0.95


def test_states_that_differ_only_in_spread_are_not_given_a_tied_covariance():
    random = np.random.default_rng(0)
    path = sticky_path(2000, 2, random)
    assert fit(random.normal(0, 1 + 2 * path, (2, 2000)).T, path, **QUICK).family == "gaussian"


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(
    "family",
    [None, "gaussian", "student_t", "gaussian_mixture", "multivariate_gaussian", "categorical"],
)
def test_awkward_columns_give_a_model_that_loads(family, labelled, tmp_path):
    random = np.random.default_rng(0)
    path = sticky_path(300, 2, random)
    level = random.normal(8 * path, 1)
    data = {
        "level": np.where(random.random(300) < 0.3, np.nan, level),
        "copy": 2 * level,
        "far": 1e9 + level / 1000,
        "stuck": np.full(300, 7.0),
        "door": np.where(random.random(300) < 0.1 + 0.8 * path, "ON", "off"),
        "word": [["none", "Some", None][each] for each in random.integers(0, 3, 300)],
    }
    result = fit(data, path if labelled else None, states=2, family=family, restarts=4)
    result.model.save(tmp_path / "m.toml")
    model = Model.load(tmp_path / "m.toml")
    assert (model.viterbi(data).states == path).mean() > 0.98
    assert model.inputs["word"].symbols == ("none", "Some")
    assert "stuck never changes, so it tells nothing" in result.notes


def test_a_rare_state_in_a_long_series_is_learned():
    path = np.zeros(200_000, int)
    path[77_000:77_030] = 1
    readings = np.random.default_rng(0).normal(6 * path, 1)
    model = fit(readings, np.array(["fine", "fault"])[path], **QUICK).model
    assert evaluate(model, readings, np.array(["fine", "fault"])[path]).path.recall["fault"] == 1


def test_labels_name_the_states_in_any_spelling():
    labels = ["On", "on ", None, "off", "OFF", float("nan"), ""]
    result = fit([5, 5.1, 5, 0, 0.1, 0, 0], labels)
    assert (result.model.states, result.labelled_steps) == (("off", "On"), 4)
    assert fit([1, 2, 3, 9], ["ON", "on", "on", "off"]).model.states == ("off", "on")
    assert fit([1, 2, 3], [10.0, 2.0, 2.0]).model.states == ("2", "10")


def test_words_are_symbols_in_any_spelling_and_a_stray_one_is_pointed_out():
    result = fit(["on", "off", "ON", "off", "caf\u00e9", "cafe\u0301", "off."], states=2, **QUICK)
    assert result.model.inputs["value"].symbols == ("caf\u00e9", "off", "off.", "on")
    assert "value: seen only once, so maybe mistyped: ['off.']" in result.notes


def test_no_transition_is_counted_between_sequences():
    model = fit([0, 1, 9, 8], list("aabb"), lengths=[2, 2], pseudo_count=0).model
    assert_allclose(model.transitions, np.eye(2))


def test_a_flickering_classifier_is_steadied():
    path, scores = model_of("classifier", priors=None).sample(3000, 0)
    result = fit(
        {"p_b": scores[:, 1], "p_a": scores[:, 0]}, np.array(["a", "b"])[path], family="classifier"
    )
    scored = evaluate(result.model, scores, path)
    assert scored.path.accuracy > scored.memoryless.accuracy + 0.1


def test_progress_only_grows():
    shares = []
    fit(with_gaps(model_of("gaussian"), 300)[1], on_progress=shares.append)
    assert shares == sorted(shares) and shares[0] < 0.1 and shares[-1] == 1


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        ([], {}, "no observations"),
        ([None, None], {}, "value: has no readings"),
        ([1, 2, "x", 3], {}, "step 2: 'x' is not a number"),
        ([1, 1e200], {}, "too large"),
        ([1, 2], {"labels": ["a"]}, "1 entries for 2"),
        ([1, 2], {"labels": ["a", "a"]}, "every label is 'a'"),
        ([1, 2], {"labels": [None, None]}, "no step has a label"),
        ([1, 2], {"labels": ["a", "b"], "states": 3}, "name 2 states, not 3"),
        (range(300), {"labels": range(300)}, "300 different values"),
        ([1, 2], {"lengths": [1, 2]}, "add up to 2"),
        ([1, 2.5], {"family": "poisson"}, "needs counts"),
        ([1, 2], {"family": "gausian"}, "did you mean 'gaussian'"),
        ([1, 2], {"sead": 1}, "did you mean 'seed'"),
        ([1, 2], {"states": 0}, "states"),
    ],
)
def test_a_mistake_is_named(data, options, words):
    with pytest.raises(InputError, match=words):
        fit(data, **options)
