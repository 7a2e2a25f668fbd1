"""A number with normal noise."""

import math
from typing import Self

import numpy as np

from streamhmm.arrays import Floats, Indices
from streamhmm.kernels import densities
from streamhmm.model.column_summary import ColumnSummary
from streamhmm.model.emissions.base import (
    Prior,
    Samples,
    ScalarEmission,
    moments,
    padded_rows,
    ratio,
)
from streamhmm.model.parameters import numbers, positive


class Gaussian(ScalarEmission):
    family = "gaussian"
    description = "a Gaussian"
    rank = 2
    parameters = (("mean", numbers), ("std", positive))

    def __init__(self, mean: Floats, std: Floats) -> None:
        self.mean = mean
        self.std = std
        peak = -np.log(std) - math.log(math.tau) / 2
        self._table = padded_rows(np.array([mean, math.sqrt(0.5) / std, peak]))

    @classmethod
    def first_guess(cls, column: ColumnSummary, states: int) -> Self:
        return cls(np.full(states, column.centre), np.full(states, column.spread))

    def log_density(self, values: Floats, out: Floats) -> None:
        densities.gaussian(values, self._table, out)

    def sample(self, path: Indices, random: np.random.Generator) -> Samples:
        return [random.normal(self.mean[path], self.std[path])]

    def statistics(self, values: Floats, weights: Floats, prior: Prior) -> Floats:
        return moments(values, prior.centre[0], weights)

    def refit(self, statistics: Floats, prior: Prior) -> Self:
        weight, first, second = statistics
        offset = ratio(first, weight, self.mean - prior.centre)
        variance = ratio(second - first * offset, weight, self.std**2)
        return type(self)(prior.centre + offset, np.sqrt(np.maximum(variance, prior.floor**2)))
