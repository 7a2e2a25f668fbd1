"""A count of events."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from streamhmm.arrays import Floats, Indices
from streamhmm.errors import InputError
from streamhmm.kernels import densities
from streamhmm.model.column_summary import ColumnSummary
from streamhmm.model.emissions.base import Prior, Samples, ScalarEmission, log, moments, ratio
from streamhmm.model.inputs import CountInput
from streamhmm.model.parameters import numbers, require


def _rates(given: Any, states: Sequence[str]) -> Floats:
    rate = numbers(given, states)
    require(rate >= 0, rate, states, "0 or more")
    return rate


class Poisson(ScalarEmission):
    family = "poisson"
    description = "Poisson counts"
    rank = 3
    parameters = (("rate", _rates),)
    input_type = CountInput

    def __init__(self, rate: Floats) -> None:
        self.rate = rate
        self._table = np.array([rate, log(rate)])

    @classmethod
    def first_guess(cls, column: ColumnSummary, states: int) -> Self:
        if not column.is_count:
            raise InputError(f"{column.name}: poisson needs counts (whole numbers, 0 or more)")
        return cls(np.full(states, column.present.mean() or 1.0))

    def log_density(self, values: Floats, out: Floats) -> None:
        densities.poisson(values, self._table, out)

    def sample(self, path: Indices, random: np.random.Generator) -> Samples:
        return [random.poisson(self.rate[path])]

    def statistics(self, values: Floats, weights: Floats, prior: Prior) -> Floats:
        return moments(np.where(values >= 0, values, np.nan), 0.0, weights)[:2]

    def refit(self, statistics: Floats, prior: Prior) -> Self:
        weight, events = statistics
        # A state in which nothing was counted must not rule out the first event.
        events = np.maximum(events, prior.pseudo_count * weight / (weight + 1))
        return type(self)(ratio(events, weight, self.rate))
