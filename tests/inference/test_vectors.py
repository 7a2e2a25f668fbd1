"""Values from textbooks and other libraries' test suites."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamhmm import Decoder
from streamhmm.inference import plain
from streamhmm.inference.textbook import tables
from tests.support.oracle import log
from tests.support.textbooks import EXAMPLES, UMBRELLA


def streamed_path(model, observations):
    decoder, pieces = Decoder(model), []
    for observation in observations:
        decoder.update(observation)
        pieces += decoder.traceback()
    return np.concatenate([piece.states for piece in pieces + decoder.end()])


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name):
    model, seen, expected = EXAMPLES[name]
    worked, best = tables(model.sequence(seen, None)), model.viterbi(seen)
    logs = log(model.initial), log(model.transitions), model.evidence(model.encode(seen))
    alpha, (delta, psi) = plain.forward(*logs), plain.viterbi(*logs)
    results = {
        "viterbi_path": [
            best.states,
            streamed_path(model, seen),
            worked.path,
            plain.traceback(psi, delta[-1].argmax()),
        ],
        "viterbi_prob": [math.exp(best.log_probability)],
        "likelihood": [math.exp(model.log_likelihood(seen))],
        "smoothed": [model.smooth(seen), plain.normalised(alpha + plain.backward(*logs[1:]))],
        "alpha": np.exp([worked.log_alpha, alpha]),
        "delta": np.exp([worked.log_delta, delta]),
    }
    for kind, (value, tolerance) in expected.items():
        for result in results[kind]:
            assert_allclose(result, value, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("seen", "step", "rain"), [([0, 0, 1, 0], 2, 0.2839), ([0, 1, 0, 1], 1, 0.2259)]
)
def test_the_umbrella_at_a_fixed_lag(seen, step, rain):
    decoder = Decoder(UMBRELLA, smoothing_lag=len(seen) - 1 - step)
    smoothed = [decoder.update(each) for each in seen][-1].smoothed
    assert smoothed.step == step
    assert_allclose(smoothed.probabilities, [rain, 1 - rain], rtol=0, atol=1e-4)
