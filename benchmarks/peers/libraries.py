"""The same work in hmmlearn, dynamax and librosa, each with its best settings."""

import jax
import numpy as np
from hmmlearn import hmm

jax.config.update("jax_enable_x64", True)

from dynamax.hidden_markov_model import hmm_filter, hmm_posterior_mode, hmm_smoother  # noqa: E402


def with_hmmlearn(model, observations, implementation):
    emission, column = model.emissions["value"], observations[:, None]
    if emission.family == "categorical":
        peer = hmm.CategoricalHMM(len(model.states), implementation=implementation)
        peer.emissionprob_, peer.n_features = emission.probabilities, len(emission.symbols)
    else:
        peer = hmm.GaussianHMM(len(model.states), implementation=implementation)
        peer.means_, peer.covars_ = emission.mean[:, None], emission.std[:, None] ** 2
    peer.startprob_, peer.transmat_ = model.initial, model.transitions
    return {
        "forward": lambda: peer.score(column),
        "viterbi": lambda: peer.predict(column),
        "smooth": lambda: peer.predict_proba(column),
    }


def with_dynamax(model, observations):
    emission, on_device = model.emissions["value"], jax.numpy.asarray(observations)

    def evidence(values):
        if emission.family == "categorical":
            return jax.numpy.log(emission.probabilities.T)[values]
        return jax.scipy.stats.norm.logpdf(values[:, None], emission.mean, emission.std)

    def compiled(function, pick):
        # Only the wanted result is returned, so that the compiler drops the others.
        job = jax.jit(
            lambda values: pick(function(model.initial, model.transitions, evidence(values)))
        )
        return lambda: np.asarray(job(on_device))

    return {
        "forward": compiled(hmm_filter, lambda result: result.marginal_loglik),
        "viterbi": compiled(hmm_posterior_mode, lambda path: path),
        "smooth": compiled(hmm_smoother, lambda result: result.smoothed_probs),
    }


def with_librosa(model, observations):
    from librosa.sequence import viterbi

    likelihoods = np.exp(model.evidence(model.encode(observations))).T
    return {"viterbi": lambda: viterbi(likelihoods, model.transitions, p_init=model.initial)}


def numpy_steps(model, observations):
    """A forward and a Viterbi step for each reading, as a script would write them."""
    emission, transitions = model.emissions["value"], model.transitions
    log_transitions, log_norm = np.log(transitions), np.log(emission.std * np.sqrt(2 * np.pi))
    belief, scores, total, pointers = model.initial, np.log(model.initial), 0.0, []
    for value in observations:
        evidence = -0.5 * ((value - emission.mean) / emission.std) ** 2 - log_norm
        if pointers:
            belief = belief @ transitions
        belief = belief * np.exp(evidence)
        mass = belief.sum()
        belief, total = belief / mass, total + np.log(mass)
        ways = scores[:, None] + log_transitions
        pointers.append(ways.argmax(axis=0))
        scores = ways.max(axis=0) + evidence
    return total
