"""An iteration of Baum-Welch, through `fit`, against hmmlearn's scaling mode."""

import logging
from functools import partial

import numpy as np
from hmmlearn import hmm
from numpy.testing import assert_allclose

from benchmarks.harness import Row, fastest
from benchmarks.library import case
from streamhmm import fit

SIZES = [2, 3, 5, 8, 17, 32, 128]
ITERATIONS = 20
# Plain maximum likelihood, which is what hmmlearn does with its priors off.
PLAIN = {"pseudo_count": 0, "floors": False, "exact": True, "false_alarm_rate": None}


def ours(model, observations):
    return fit(observations, start=model, iterations=ITERATIONS, tolerance=0, **PLAIN)


def theirs(model, observations):
    emission, states = model.emissions["value"], len(model.states)
    options = {"n_iter": ITERATIONS, "tol": -np.inf, "init_params": "", "implementation": "scaling"}
    if emission.family == "categorical":
        peer = hmm.CategoricalHMM(states, n_features=len(emission.symbols), **options)
        peer.emissionprob_ = emission.probabilities
    else:
        peer = hmm.GaussianHMM(states, covars_prior=0, **options)
        peer.means_, peer.covars_ = emission.mean[:, None], emission.std[:, None] ** 2
    peer.startprob_, peer.transmat_ = model.initial, model.transitions
    return peer.fit(observations[:, None])


def compare(family, states):
    model, _ = case(family, states)
    steps = int(np.clip(4_000_000 // states**2, 2000, 100_000))
    observations = model.sample(steps, 0).observations
    jobs = [partial(job, model, observations) for job in (ours, theirs)]
    result, peer = (job() for job in jobs)
    assert result.iterations == peer.monitor_.iter == ITERATIONS
    assert_allclose(result.model.transitions, peer.transmat_, atol=1e-7)
    assert_allclose(result.log_likelihood, peer.score(observations[:, None]), rtol=1e-8)
    costs = (seconds / ITERATIONS / steps * 1e9 for seconds in fastest(*jobs))
    return Row(f"Baum-Welch iteration, {family}, {states} states", *costs, "hmmlearn", "ns/step", 4)


def run() -> list[Row]:
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)  # it warns of many parameters
    return [compare(family, states) for family in ("categorical", "gaussian") for states in SIZES]
