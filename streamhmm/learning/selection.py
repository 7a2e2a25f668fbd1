"""Choosing a form and a number of states, by how they do on stretches of time left out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from typing import NamedTuple

import numpy as np

from streamhmm.arrays import Floats, Indices
from streamhmm.learning.bins import log_widths
from streamhmm.learning.dataset import UNLABELLED, Dataset
from streamhmm.learning.em import Posterior, Trained, Trainer, log_likelihood
from streamhmm.learning.forms import Form
from streamhmm.learning.scoring import run_filter
from streamhmm.learning.starts import guesses
from streamhmm.model.column_summary import ColumnSummary
from streamhmm.model.emissions.base import Prior
from streamhmm.model.emissions.categorical import Categorical
from streamhmm.model.model import Model
from streamhmm.model.transitions import Transitions

MOST_AUTO_STATES = 10
FOLDS = 5

_LABELLED_FOLDS = 10
_SHORT_RUN, _LONG_RUN, _FOLD_RUN = 6, 40, 5  # iterations
_FIRST_STAY = 0.8
_TRIAL_STARTS = 6

# A later, less plain candidate has to win by more than luck would give it.
_STANDARD_ERRORS = 2.0
_FLICKER = 3  # mistakes: one wrong step, and the two changes around it
_DECISIVE = 1 / 3  # a ratio of mistakes
_LUCKY_NATS, _NATS_A_STEP = 4.0, 0.005
_SHARE_OF_GAIN = 0.02  # what another state must add to what all the others explain


class Trial(NamedTuple):
    form: Form
    model: Model
    loss: float  # for each held-out step: mistakes with labels, else minus the log-likelihood
    mistakes: tuple[int, ...] = ()  # by fold


@dataclass(frozen=True, eq=False)
class Search:
    columns: Sequence[ColumnSummary]
    prior: Prior
    random: np.random.Generator

    def trainer(self, form: Form) -> Trainer:
        return Trainer(self.prior, form.labelled_emissions)

    def seeded(self, form: Form, data: Dataset, states: Sequence[str], weights: Floats) -> Model:
        """A model whose emissions suit these (steps, states) weights."""
        size, trainer = len(states), self.trainer(form)
        matrix = _FIRST_STAY * np.eye(size) + (1 - _FIRST_STAY) / size
        parts = states, np.full(size, 1 / size), Transitions(matrix)
        model = Model(*parts, form.blank(self.columns, data, size))
        guess = Posterior(0.0, weights, matrix * len(data))
        model = trainer.maximise(model, trainer.gather(model, data, guess))
        return Model(*parts, form.split(self.columns, model))

    def from_labels(self, form: Form, data: Dataset) -> Trained:
        model = self.seeded(form, data, data.states, data.label_weights())
        return self.trainer(form).train(model, data, 2 * _FOLD_RUN, 1e-4 * len(data))

    def clusterings(self, data: Dataset, size: int, count: int) -> list[Indices]:
        return list(islice(guesses(self.columns, data, size, self.random), count))

    def from_clusterings(
        self, form: Form, data: Dataset, size: int, clusterings: Sequence[Indices], long_runs: int
    ) -> Trained:
        """A short run from each start, and a long one from the best few."""
        trainer, names = self.trainer(form), [f"s{index}" for index in range(size)]
        short_runs = []
        for clusters in clusterings:
            model = self.seeded(form, data, names, np.eye(size)[clusters])
            model, posterior, *_ = trainer.train(model, data, _SHORT_RUN)
            short_runs.append((posterior.log_likelihood, model))
        short_runs.sort(key=lambda run: -run[0])
        finished = (
            trainer.train(model, data, _LONG_RUN, 1e-5 * len(data))
            for _, model in short_runs[:long_runs]
        )
        return max(finished, key=lambda run: run.posterior.log_likelihood)

    def try_with_labels(self, form: Form, data: Dataset) -> Trial:
        """A mistake is a wrong step, or a change of state beyond the true number."""
        mistakes = []
        for kept, held in data.folds(_LABELLED_FOLDS):
            assert held.labels is not None
            said = run_filter(self.from_labels(form, kept).model, held).states
            known = held.labels != UNLABELLED
            pairs = held.follows[known[held.follows] & known[held.follows - 1]]
            made, true = (int((s[pairs] != s[pairs - 1]).sum()) for s in (said, held.labels))
            mistakes.append(int((said != held.labels)[known].sum()) + max(0, made - true))
        model = self.from_labels(form, data).model
        return Trial(form, model, sum(mistakes) / data.labelled_steps, tuple(mistakes))

    def try_without_labels(
        self, form: Form, data: Dataset, size: int, clusterings: Sequence[Indices]
    ) -> Trial:
        model, total = self.from_clusterings(form, data, size, clusterings, 1).model, 0.0
        for kept, held in data.folds(FOLDS):
            total += log_likelihood(self.trainer(form).train(model, kept, _FOLD_RUN).model, held)
        return Trial(form, model, float(self._bin_widths(model, data) - total) / len(data))

    def _bin_widths(self, model: Model, data: Dataset) -> float:
        """Taken from a log-likelihood, this makes it one of densities. Levels keep their mass."""
        total = 0.0
        for column, values in zip(self.columns, data.values.T, strict=True):
            emission = model.emissions.get(column.name)
            if column.is_few or not isinstance(emission, Categorical) or emission.bins is None:
                continue
            symbols = emission.symbols_of(values[~np.isnan(values)]).astype(np.intp)
            total += log_widths(column, emission.bins)[symbols].sum()
        return total

    def choose(
        self,
        forms: Sequence[Form],
        data: Dataset,
        size: int | None,
        tried: Callable[[Trial], Trial],
    ) -> Trial:
        """The best form with `size` states, or for None the best number of states too."""
        if data.labels is not None:
            return _least_wrong([tried(self.try_with_labels(form, data)) for form in forms])
        luck = _LUCKY_NATS / len(data) + _NATS_A_STEP
        # Two forms differ by about a nat at each step, now one way and now the other.
        margin = 1.25 / math.sqrt(len(data))

        def best_form(count: int) -> Trial:
            starts = self.clusterings(data, count, _TRIAL_STARTS if count > 1 else 1)
            trials = (tried(self.try_without_labels(form, data, count, starts)) for form in forms)
            return reduce(lambda old, new: new if new.loss < old.loss - margin else old, trials)

        if size is not None:
            return best_form(size)
        alone, best = best_form(1), best_form(2)
        for count in range(3, min(MOST_AUTO_STATES, len(data) // 10) + 1):
            if (added := count - len(best.model.states)) > 2:
                break
            trial = best_form(count)
            gain_needed = max(luck, _SHARE_OF_GAIN * (alone.loss - trial.loss))
            if best.loss - trial.loss > added * gain_needed:
                best = trial
        return best


def _least_wrong(trials: Sequence[Trial]) -> Trial:
    """The first, unless others beat it; then the plainest of them within luck of their best."""
    better = [trial for trial in trials if _errs_less(trial, trials[0])] or trials[:1]
    fewest = min(sum(trial.mistakes) for trial in better)
    return next(trial for trial in better if sum(trial.mistakes) <= fewest + math.sqrt(fewest))


def _errs_less(new: Trial, old: Trial) -> bool:
    """Mistakes come in bursts, so a gain must be steady over the folds, never a loss, or large."""
    gains = np.subtract(old.mistakes, new.mistakes)
    if gains.sum() <= max(_FLICKER, math.sqrt(sum(old.mistakes))):
        return False
    is_steady = gains.mean() * math.sqrt(len(gains) - 1) > _STANDARD_ERRORS * gains.std()
    is_large = sum(new.mistakes) + 2 < _DECISIVE * sum(old.mistakes)
    return bool(is_steady or gains.min() >= 0 or is_large)
