import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from streamhmm import Decoder, InputError
from tests.support.families import EMISSIONS, model_of, with_gaps

pytestmark = pytest.mark.filterwarnings("error")
X = np.array([-3.0, 0.0, 0.5, 7.0, 40.0])


def evidence(model, observations):
    return model.evidence(model.encode(observations))


def test_student_t_is_scipys():
    expected = stats.t.logpdf(X[:, None], [2, 5], [0, 5], [1, 2])
    assert_allclose(evidence(model_of("student_t"), X), expected)


def test_a_mixture_is_the_weighted_sum_of_its_parts():
    table = EMISSIONS["gaussian_mixture"]
    parts = stats.norm.logpdf(X[:, None, None], table["mean"], table["std"])
    expected = np.logaddexp.reduce(parts + np.log(table["weights"]), axis=2)
    assert_allclose(evidence(model_of("gaussian_mixture"), X), expected)


def test_a_partly_missing_reading_has_the_density_of_the_rest():
    table = EMISSIONS["multivariate_gaussian"]
    got = evidence(model_of("multivariate_gaussian"), {"u": [1, None, 1], "v": [2, 2, None]})
    for state, (mean, matrix) in enumerate(zip(table["mean"], table["covariance"], strict=True)):
        expected = [
            stats.multivariate_normal.logpdf([1, 2], mean, matrix),
            stats.norm.logpdf(2, mean[1], matrix[1][1] ** 0.5),
            stats.norm.logpdf(1, mean[0], matrix[0][0] ** 0.5),
        ]
        assert_allclose(got[:, state], expected)


def test_bernoulli_takes_every_spelling_of_a_switch():
    got = evidence(model_of("bernoulli"), ["ON", True, 1, "off", "False", 0])
    assert_allclose(np.exp(got), [[0.1, 0.8]] * 3 + [[0.9, 0.2]] * 3)


def test_a_classifiers_priors_are_divided_out():
    got = evidence(model_of("classifier"), [[0.35, 0.65], {"low": 1.0}])
    assert_allclose(np.exp(got), [[0.5, 0.65 / 0.3], [1 / 0.7, 0]])


def test_a_floor_lets_the_transitions_overrule_a_sure_classifier():
    scores = [[1, 0]] * 5 + [[0, 1]] + [[1, 0]] * 5
    assert model_of("classifier", priors=None).viterbi(scores).states.sum() == 1
    assert model_of("classifier", priors=None, floor=0.05).viterbi(scores).states.sum() == 0


@pytest.mark.parametrize("kind", EMISSIONS)
def test_a_row_has_the_same_bits_in_any_batch_and_a_missing_one_has_zeros(kind):
    model = model_of(kind)
    values = model.encode(with_gaps(model, 300)[1])
    whole = model.evidence(values)
    assert_array_equal(np.vstack([model.evidence(row[None]) for row in values]), whole)
    assert not model.evidence(np.full((3, model.width), np.nan)).any()
    assert not whole[np.isnan(values).all(axis=1)].any()


@pytest.mark.parametrize(
    "kind", sorted(set(EMISSIONS) - {"categorical", "bernoulli", "classifier"})
)
@pytest.mark.parametrize("size", [1e20, 1e160, 1.7e308])
def test_a_huge_reading_never_gives_nan(kind, size):
    model = model_of(kind)
    for signs in ([1, 1], [1, -1]):
        reading = size * np.array([signs[: model.width]], float)
        assert (model.evidence(reading) < np.inf).all()
        estimate = Decoder(model).update(dict(zip(model.inputs, reading[0], strict=True)))
        assert estimate.probabilities.sum() == pytest.approx(1)


def test_every_list_may_be_a_table_of_names():
    named = model_of(
        "tied",
        mean={"high": {"v": 1, "u": 3}, "low": [0, 0]},
        covariance={"v": {"u": 0.6, "v": 2}, "u": [1, 0.6]},
    )
    assert named.to_table() == model_of("tied").to_table()


@pytest.mark.parametrize(
    ("kind", "changes", "words"),
    [
        ("tied", {"covariance": [np.eye(2), [[1, 1], [1, 1]]]}, "covariance: high: is singular"),
        ("tied", {"covariance": [[[1, 0.5], [0, 1]], np.eye(2)]}, "low: is not symmetric"),
        ("tied", {"covariance": [[1, 0], [0, -1]]}, "v: -1 should be above 0"),
        ("tied", {"covariance": 3}, "should be a list or a table"),
        ("tied", {"inputs": ["u", "u"]}, "listed twice"),
        ("bernoulli", {"probability": [0.5, 1.5]}, "high: 1.5 should be a probability"),
        ("student_t", {"df": [0, 1]}, "df: low: 0 should be above 0"),
        ("gaussian_mixture", {"weights": [[0.5, 0.4], [1, 0]]}, "low: sums to 0.9"),
        ("gaussian_mixture", {"mean": [[1], [1, 2]]}, "mean: low: needs 2 entries"),
        ("gaussian_mixture", {"std": None}, "needs either std"),
        ("classifier", {"priors": [1, 0]}, "high: 0 should be above 0"),
    ],
)
def test_a_wrong_parameter_is_refused_by_name(kind, changes, words):
    with pytest.raises(InputError, match=words):
        model_of(kind, **changes)
