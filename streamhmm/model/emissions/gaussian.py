"""A number with normal noise."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from streamhmm.arrays import Floats, Indices
from streamhmm.kernels import densities
from streamhmm.model.emissions.base import Emission, Prior, moments, padded_rows, ratio
from streamhmm.model.parameters import Listed, by_name, numbers, positive
from streamhmm.schema import Section, located


class GaussianTable(Section):
    family: Literal["gaussian"]
    mean: Listed
    std: Listed


class Gaussian(Emission):
    family = "gaussian"
    table_type = GaussianTable

    def __init__(self, mean: Floats, std: Floats) -> None:
        self.mean = mean
        self.std = std
        peak = -np.log(std) - math.log(math.tau) / 2
        self._table = padded_rows(np.array([mean, math.sqrt(0.5) / std, peak]))

    @classmethod
    def from_table(cls, table: GaussianTable, states: Sequence[str]) -> Self:
        with located("mean"):
            mean = numbers(table.mean, states)
        with located("std"):
            return cls(mean, positive(table.std, states))

    def to_table(self, states: Sequence[str]) -> dict[str, Any]:
        return {"mean": by_name(states, self.mean), "std": by_name(states, self.std)}

    def log_density(self, values: Floats, out: Floats) -> None:
        densities.gaussian(values, self._table, out)

    def sample(self, path: Indices, random: np.random.Generator) -> list[NDArray[Any]]:
        return [random.normal(self.mean[path], self.std[path])]

    def statistics(self, values: Floats, weights: Floats, prior: Prior) -> Floats:
        return moments(values, prior.centre[0], weights)

    def refit(self, statistics: Floats, prior: Prior) -> Self:
        weight, first, second = statistics
        offset = ratio(first, weight, self.mean - prior.centre)
        variance = ratio(second - first * offset, weight, self.std**2)
        return type(self)(prior.centre + offset, np.sqrt(np.maximum(variance, prior.floor**2)))
