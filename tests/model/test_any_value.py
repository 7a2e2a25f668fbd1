"""No value, however it came to be stored, may become an index or spoil a stream's numbers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from streamhmm.learning.dataset import Dataset
from streamhmm.learning.em import infer
from streamhmm.model.emissions.base import Prior
from tests.support.families import EMISSIONS, model_of

SIZES = [0.0, 5e-324, 0.5, 1, 2, 3, 2e8, 2.0**63, 1e100, 1e139, 1e155, 1e300, 1.79e308, np.inf]
ANY = np.concatenate(
    [
        SIZES,
        np.negative(SIZES),
        [np.nan],
        np.random.default_rng(0).integers(2**64, size=2000, dtype="u8").view("f8"),
    ]
)
ANY[np.isnan(ANY)] = np.nan  # NumPy warns of a signalling one
NO_CODE = np.array([[2e8], [-1], [0.5], [3], [np.inf], [-np.inf], [2.0**63]])


def statistics(model, values):
    prior = Prior(np.zeros(model.width), np.ones(model.width), 0.5)
    return model.emissions["x"].statistics(values, np.full((len(values), 2), 0.5), prior)


@pytest.mark.parametrize("kind", EMISSIONS)
def test_evidence_and_statistics_stay_numbers(kind):
    model = model_of(kind)
    values = np.column_stack([np.roll(ANY, column) for column in range(model.width)])
    assert (model.evidence(values) < np.inf).all()
    assert np.isfinite(statistics(model, values)).all()


@pytest.mark.parametrize("kind", ["categorical", "bernoulli"])
def test_what_is_no_symbols_index_is_missing(kind):
    model = model_of(kind)
    assert not model.evidence(NO_CODE).any()
    assert not statistics(model, NO_CODE).any()


def test_a_negative_count_is_missing():
    model, values = model_of("poisson"), np.array([[-1], [-0.5], [-np.inf]])
    assert not model.evidence(values).any()
    assert not statistics(model, values).any()


@pytest.mark.parametrize("value", NO_CODE.ravel())
def test_learning_takes_no_value_for_an_index(value):
    model = model_of("categorical")
    odd, missing = (
        infer(model, Dataset(model.inputs, np.array([[0], [each], [2.0]]), np.zeros(1, np.intp)))
        for each in (value, np.nan)
    )
    assert_array_equal(odd.weights, missing.weights)
