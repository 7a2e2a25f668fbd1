"""Values from textbooks and other libraries' test suites."""

import json
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamhmm import Decoder, Model
from streamhmm.inference.textbook import tables
from tests.support.needs import shared

VECTORS = [
    "aima_umbrella",
    "durbin_casino",
    "four_boxes",
    "hmmlearn_rainy_sunny",
    "lihang_examples_10_2_10_3",
    "rustbio_gaussian",
    "seaweed",
]


def streamed_path(model, observations):
    decoder, pieces = Decoder(model), []
    for observation in observations:
        decoder.update(observation)
        pieces += decoder.traceback()
    return np.concatenate([piece.states for piece in pieces + decoder.end()])


def fixed_lag(model, observations, expected):
    decoder = Decoder(model, smoothing_lag=expected["n_obs"] - 1 - expected["index"])
    smoothed = [decoder.update(each) for each in observations[: expected["n_obs"]]][-1].smoothed
    assert smoothed.step == expected["index"]
    return smoothed.probabilities


def test_every_file_is_listed():
    assert sorted(path.stem for path in shared("vectors").glob("*.json")) == VECTORS


@pytest.mark.parametrize("name", VECTORS)
def test_vector(name):
    vector = json.loads(shared(f"vectors/{name}.json").read_text())
    given = vector["model"]
    if "emission" in given:
        model = Model.categorical(given["start"], given["transition"], given["emission"])
    else:
        model = Model.gaussian(given["start"], given["transition"], given["means"], given["stds"])

    for case in vector["cases"]:
        seen = case["obs"]
        worked = tables(model.sequence(seen, None))
        for kind, expected in case["expect"].items():
            results = {
                "viterbi_path": [
                    model.viterbi(seen).states,
                    streamed_path(model, seen),
                    worked.path,
                ],
                "viterbi_prob": [math.exp(model.viterbi(seen).log_probability)],
                "likelihood": [math.exp(model.log_likelihood(seen))],
                "smoothed": [model.smooth(seen)],
                "alpha": [np.exp(worked.log_alpha)],
                "delta": [np.exp(worked.log_delta)],
                "fixed_lag": [fixed_lag(model, seen, expected)] if kind == "fixed_lag" else [],
            }
            for result in results[kind]:
                assert_allclose(result, expected["value"], rtol=0, atol=expected.get("abs_tol", 0))
