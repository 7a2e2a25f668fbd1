"""Expectation-maximisation: Baum-Welch, of which counting labelled steps is a special case."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamhmm.arrays import Floats
from streamhmm.errors import InputError
from streamhmm.inference import sequence as whole
from streamhmm.learning.dataset import UNLABELLED, Dataset
from streamhmm.learning.rates import jumps_and_stays, learns_rates, refit_rates
from streamhmm.model.column_summary import ColumnSummary
from streamhmm.model.emissions.base import Prior, proportions
from streamhmm.model.emissions.gaussian import Gaussian
from streamhmm.model.model import Model

# Transitions get this share of a symbol's pseudo-count: enough to keep an unseen one possible,
# and too little to move the likelihood of even a short series.
_TRANSITION_SHARE = 0.05


class Statistics(NamedTuple):
    """All that learning needs of some steps."""

    first: Floats  # the expected number of sequences that start in each state
    transitions: Floats  # (from, to); in continuous time, as `jumps_and_stays` gives them
    emissions: dict[str, Floats]

    def plus(self, other: "Statistics", weight: float = 1.0) -> "Statistics":
        return Statistics(
            self.first + weight * other.first,
            self.transitions + weight * other.transitions,
            {name: own + weight * other.emissions[name] for name, own in self.emissions.items()},
        )


class Posterior(NamedTuple):
    log_likelihood: float  # of the readings and of any labels; -inf if a sequence is impossible
    weights: Floats  # (steps, states), with zeros for an impossible sequence
    transitions: Floats

    @property
    def occupancy(self) -> Floats:
        """The expected number of steps in each state."""
        return np.ones(len(self.weights)) @ self.weights


class Trained(NamedTuple):
    model: Model
    posterior: Posterior
    iterations: int
    converged: bool


def prior_of(columns: Sequence[ColumnSummary], pseudo_count: float, floors: bool = True) -> Prior:
    # With floors off, a collapsed state still needs a density.
    floor = [column.floor if floors else column.spread * 1e-9 for column in columns]
    return Prior(np.array([column.centre for column in columns]), np.array(floor), pseudo_count)


@dataclass(frozen=True, eq=False)
class Trainer:
    prior: Prior  # over all columns
    labelled_emissions: bool = False  # steps with no label teach only the transitions

    def train(
        self,
        model: Model,
        data: Dataset,
        iterations: int,
        tolerance: float | None = None,
        on_iteration: Callable[[int], None] | None = None,
    ) -> Trained:
        """Iterate until the log-likelihood gains less than `tolerance`."""
        tolerance = max(1e-4, 1e-5 * len(data)) if tolerance is None else tolerance
        posterior = infer(model, data)
        if posterior.log_likelihood == -math.inf:
            raise InputError(
                "the readings or their labels are impossible under the starting model; "
                "replace a probability of 0 with a small one"
            )
        for done in range(1, iterations + 1):
            model = self.maximise(model, self.gather(model, data, posterior))
            before, posterior = posterior.log_likelihood, infer(model, data)
            if on_iteration:
                on_iteration(done)
            if abs(posterior.log_likelihood - before) < tolerance:
                return Trained(model, posterior, done, True)
        return Trained(model, posterior, iterations, False)

    def gather(self, model: Model, data: Dataset, posterior: Posterior) -> Statistics:
        weights = posterior.weights
        first = weights[data.starts].sum(axis=0) * (not data.midway)
        if self.labelled_emissions:
            weights = data.label_weights()
        emissions = {
            name: emission.statistics(
                np.ascontiguousarray(data.values[:, model.columns[name]]),
                weights,
                self._prior_for(model.columns[name]),
            )
            for name, emission in model.emissions.items()
        }
        return Statistics(first, posterior.transitions, emissions)

    def maximise(self, model: Model, statistics: Statistics) -> Model:
        """What the model forbids stays forbidden. Timed transitions with stays are kept."""
        emissions = {
            name: emission.refit(statistics.emissions[name], self._prior_for(model.columns[name]))
            for name, emission in model.emissions.items()
        }
        transitions, matrix = model.transition_model, model.transition_model.matrix
        pseudo_count = self.prior.pseudo_count * _TRANSITION_SHARE
        if learns_rates(model):
            matrix = refit_rates(statistics.transitions, matrix, pseudo_count)
        elif not transitions.timed:
            matrix = proportions(statistics.transitions * (matrix > 0), matrix, pseudo_count)
        initial = proportions(statistics.first, model.initial, 0.0)
        transitions = replace(transitions, matrix=matrix)
        return model.replace(initial=initial, transitions=transitions, emissions=emissions)

    def _prior_for(self, columns: slice) -> Prior:
        return Prior(self.prior.centre[columns], self.prior.floor[columns], self.prior.pseudo_count)


def infer(model: Model, data: Dataset) -> Posterior:
    """Which state each step was in, as far as the model and the labels can tell."""
    if data.fully_labelled and not learns_rates(model):
        return _counted(model, data)
    expanded, total, weights = model.expanded, 0.0, []
    counts = np.zeros((len(expanded.initial), len(expanded.initial)))
    for sequence in sequences(model, data):
        expected = whole.expectations(sequence, count=not expanded.timed)
        total += expected.log_likelihood
        possible = expected.log_likelihood > -math.inf
        weights.append(expected.smoothed if possible else np.zeros_like(expected.smoothed))
        if possible and not expanded.timed:
            counts += expected.transitions
        elif possible and sequence.times is not None and learns_rates(model):
            before, after = whole.filtered(sequence)[:-1], expected.smoothed[1:]
            counts += jumps_and_stays(model, before, after, np.diff(sequence.times).clip(0))
    smoothed = expanded.show(weights[0] if len(weights) == 1 else np.concatenate(weights))
    if expanded.shown is not None:
        # Only the last helper of a shortest stay has a choice of where to go.
        counts = expanded.show(counts[np.flatnonzero(np.diff(expanded.shown, append=-1))])
    return Posterior(total, smoothed, counts)


def log_likelihood(model: Model, data: Dataset) -> float:
    """Of the readings alone."""
    return sum(map(whole.log_likelihood, sequences(model, replace(data, labels=None))))


def sequences(model: Model, data: Dataset) -> Iterator[whole.Sequence]:
    """In which a label rules out every other state."""
    expanded = model.expanded
    values = _values_to_reevaluate(model, data)
    if values is None:
        evidence = model.evidence(data.values)
        if data.labels is not None:
            evidence[(data.labels != UNLABELLED)[:, None] & (data.label_weights() == 0)] = -np.inf
        evidence = expanded.hide(evidence)
    for rows in data.sequences():
        times = data.times[rows] if expanded.timed and data.times is not None else None
        if values is None:
            sequence = whole.of_evidence(expanded, evidence[rows], times)
        else:
            sequence = model.encoded_sequence(values[rows], times)
        yield replace(sequence, opening=expanded.ignorance) if data.midway else sequence


def _values_to_reevaluate(model: Model, data: Dataset) -> NDArray[Any] | None:
    """The values, if weighing them in the cache on both passes beats keeping their evidence."""
    if data.labels is not None:
        return None
    first, *others = model.emissions.values()
    return data.values if isinstance(first, Gaussian) and not others else data.symbols


def _counted(model: Model, data: Dataset) -> Posterior:
    """Its log-likelihood is of the readings given the labels, and skips impossible ones."""
    assert data.labels is not None
    size, labels = len(model.states), data.labels
    pairs = labels[data.follows - 1] * size + labels[data.follows]
    counts = np.bincount(pairs, minlength=size * size).reshape(size, size).astype(np.float64)
    for state, stay in model.transition_model.min_steps.items():
        entries = counts[:, state].sum() - counts[state, state]
        counts[state, state] = max(0.0, counts[state, state] - entries * (stay - 1))
    own = model.evidence(data.values)[np.arange(len(labels)), labels]
    return Posterior(float(own[own > -np.inf].sum()), data.label_weights(), counts)
