from itertools import pairwise, product

import numpy as np
import pytest
from hmmlearn import hmm
from numpy.testing import assert_allclose
from scipy.linalg import expm

from streamhmm import InputError, Model, fit
from tests.support.families import EMISSIONS, model_of, with_gaps

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
PLAIN = {"pseudo_count": 0, "floors": False, "exact": True, "false_alarm_rate": None}
_NO_PRIORS = {"covars_prior": 0, "covars_weight": 0, "min_covar": 0}
SOURCES = {
    "categorical": lambda: hmm.CategoricalHMM(3),
    "poisson": lambda: hmm.PoissonHMM(3),
    "diag": lambda: hmm.GaussianHMM(3, "diag", **_NO_PRIORS),
    "full": lambda: hmm.GaussianHMM(3, "full", **_NO_PRIORS),
    "tied": lambda: hmm.GaussianHMM(3, "tied", **_NO_PRIORS),
}


def numbers_in(table):
    if isinstance(table, dict | list):
        entries = table.values() if isinstance(table, dict) else table
        return [number for entry in entries for number in numbers_in(entry)]
    return [table] if isinstance(table, float) else []


@pytest.mark.parametrize("kind", SOURCES)
def test_each_iteration_is_hmmlearns(kind):
    random = np.random.default_rng(1)
    levels, lengths = np.repeat(random.integers(0, 3, 60), 10)[:, None], [250, 1, 349]
    if kind == "categorical":
        data = levels + random.integers(0, 3, (600, 1))
    else:
        data = random.poisson(2 + 2 * levels, (600, 2))
    source = SOURCES[kind]().set_params(n_iter=1, random_state=0).fit(data, lengths)
    source.init_params, ours = "", Model.from_hmmlearn(source)
    for _ in range(5):
        result = fit(data, start=ours, lengths=lengths, iterations=1, **PLAIN)
        ours, theirs = result.model, Model.from_hmmlearn(source.fit(data, lengths))
        assert_allclose(numbers_in(ours.to_table()), numbers_in(theirs.to_table()), 1e-7, 1e-12)
        assert result.log_likelihood == pytest.approx(source.score(data, lengths), abs=1e-7)


@pytest.mark.parametrize("kind", EMISSIONS)
def test_the_likelihood_never_falls(kind):
    model = model_of(kind, {"transitions": [[0.5, 0.5], [0.5, 0.5]]})
    _, data = with_gaps(model_of(kind), 400)
    history = [model.log_likelihood(data)]
    for _ in range(12):
        model = fit(data, start=model, iterations=1, **PLAIN).model
        history.append(model.log_likelihood(data))
    assert all(after >= before - 1e-9 for before, after in pairwise(history))
    assert history[-1] > history[0] + 5


@pytest.mark.parametrize("kind", EMISSIONS)
@pytest.mark.parametrize("share", [0, 0.05, 1], ids=["unlabelled", "some", "labelled"])
def test_the_true_parameters_are_a_fixed_point(kind, share):
    true = model_of(kind)
    path, data = with_gaps(true, 5000 if kind == "classifier" else 30_000)
    labels = np.where(np.random.default_rng(1).random(len(path)) < share, path, np.nan)
    found = fit(data, labels if share else None, start=true, false_alarm_rate=None).model
    assert_allclose(found.transitions, true.transitions, atol=0.02)
    emissions = (numbers_in(model.to_table()["emissions"]) for model in (found, true))
    assert_allclose(*emissions, rtol=0.1, atol=0.07)


def test_student_t_learns_its_tails():
    path, data = with_gaps(model_of("student_t"), 30_000)
    found = fit(data, path, start=model_of("student_t", df=[4, 3]), tolerance=1e-3).model
    assert_allclose(found.emissions["x"].df, [2, 5], rtol=0.15)


@pytest.mark.parametrize("labelled", [False, True])
def test_a_forbidden_transition_stays_forbidden(labelled):
    path, data = with_gaps(model_of("gaussian"), 500)
    start = model_of("gaussian", {"initial": [1, 0], "transitions": [[0.5, 0.5], [0, 1]]})
    result = fit(data, path if labelled else None, start=start)
    assert result.model.transitions[1, 0] == result.model.initial[1] == 0
    assert any("forbids" in note for note in result.notes) == labelled


def test_readings_that_the_start_rules_out_are_refused():
    start = model_of("categorical", probabilities=[[1, 0, 0], [0, 1, 0]])
    with pytest.raises(InputError, match="impossible under the starting model"):
        fit(["a", "c"], start=start)


@pytest.mark.parametrize("labelled", [False, True])
def test_a_shortest_stay_is_kept_and_the_rest_of_the_stay_is_learned(labelled):
    true = model_of("poisson", {"transitions": [[0.8, 0.2], [0.1, 0.9]], "min_dwell": {"low": 6}})
    path, data = true.sample(30_000, 0)
    start = model_of("poisson", {"transitions": [[0.5, 0.5]] * 2, "min_dwell": {"low": 6}})
    found = fit(data, path if labelled else None, start=start).model
    assert found.transition_model.min_steps == {0: 6}
    assert_allclose(found.transitions, true.transitions, atol=0.015)


def test_a_continuous_time_model_learns_from_several_sequences():
    moves = {"mean_dwell": ["100s", "50s"]}
    data = model_of("gaussian", moves).at_interval(5).sample(6000, 0).observations
    start = model_of("gaussian", moves, mean=[1, 2])
    result = fit(data, start=start, times=np.tile(np.arange(3000) * 5, 2), lengths=[3000, 3000])
    assert_allclose(result.model.emissions["x"].mean, [0, 3], atol=0.15)
    assert_allclose(result.model.transition_model.matrix, start.transition_model.matrix, rtol=0.1)


def sightings(rates, steps, random):
    """A continuous-time chain's states, at uneven times."""
    generator, gaps = rates - np.diag(rates.sum(axis=1)), random.choice([0, 1, 4, 30], steps)
    across, path = {gap: expm(generator * gap) for gap in set(gaps)}, [0]
    for gap in gaps[1:]:
        path.append(random.choice(len(rates), p=across[gap][path[-1]]))
    return np.array(path), gaps.cumsum()


@pytest.mark.parametrize("labelled", [False, True])
def test_rates_are_learned_from_uneven_times_and_zeros_stay(labelled):
    def timed(rates, emission):
        return Model.from_table(
            {"states": list("abc"), "rates": rates, "emissions": {"x": emission}}
        )

    rates, random = np.array([[0, 0.02, 0], [0.01, 0, 0.04], [0.1, 0, 0]]), np.random.default_rng(0)
    path, times = sightings(rates, 4000, random)
    readings = random.normal(4 * path, 1)
    start = timed(0.2 * (rates > 0), {"family": "gaussian", "mean": [1, 3, 7], "std": [2] * 3})
    options = {"pseudo_count": 0, "exact": True, "false_alarm_rate": None, "tolerance": 1e-3}
    model = fit(readings, path if labelled else None, start=start, times=times, **options).model
    assert_allclose(model.transition_model.matrix, rates, rtol=0.2, atol=0.002)
    assert ((model.transition_model.matrix > 0) == (rates > 0)).all()
    if not labelled:  # no rate can be bettered
        emission = model.to_table()["emissions"]["x"]
        best = timed(model.transition_model.matrix, emission).log_likelihood(readings, times)
        for entry, factor in product(np.argwhere(rates), (0.95, 1.05)):
            moved = model.transition_model.matrix.copy()
            moved[*entry] *= factor
            assert timed(moved, emission).log_likelihood(readings, times) < best
