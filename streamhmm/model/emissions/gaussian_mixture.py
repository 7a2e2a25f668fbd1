"""One number, or several, from one of a few Gaussians that belong to the state."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from streamhmm.arrays import Floats, Indices
from streamhmm.errors import InputError
from streamhmm.kernels import densities
from streamhmm.model.column_summary import ColumnSummary
from streamhmm.model.emissions.base import Emission, Prior, Samples, log, proportions
from streamhmm.model.emissions.categorical import Categorical
from streamhmm.model.emissions.gaussian import Gaussian
from streamhmm.model.emissions.multivariate_gaussian import (
    InputNames,
    MultivariateGaussian,
    read_covariance,
)
from streamhmm.model.inputs import Input
from streamhmm.model.parameters import (
    Listed,
    by_name,
    distinct,
    distributions,
    each_of,
    in_order,
    numbers,
    positive,
)
from streamhmm.schema import Section, located

_COMPONENTS = 3  # of a fitted mixture


class GaussianMixtureTable(Section):
    family: Literal["gaussian_mixture"]
    inputs: InputNames | None = None
    weights: Listed
    mean: Listed
    std: Listed = None
    covariance: Listed = None


class GaussianMixture(Emission):
    family = "gaussian_mixture"
    description = "a mixture of Gaussians"
    rank = 7
    table_type = GaussianMixtureTable

    def __init__(self, weights: Floats, components: Gaussian | MultivariateGaussian) -> None:
        """`components` has a "state" for each entry of `weights`, (states, components)."""
        self.weights = weights
        self.components = components
        self._log_weights = np.ascontiguousarray(log(weights))

    @classmethod
    def from_table(cls, table: GaussianMixtureTable, states: Sequence[str]) -> Self:
        joint = table.inputs is not None
        if (table.std is None, table.covariance is not None) != (joint, joint):
            raise InputError("needs either std, or inputs and covariance")
        with located("weights"):
            parts = _component_names(in_order(table.weights, states))
            weights = distributions(table.weights, states, parts)

        def read(key: str, read_state: Any) -> Floats:
            with located(key):
                return np.concatenate(each_of(getattr(table, key), states, read_state))

        if table.inputs is None:
            mean = read("mean", lambda row: numbers(row, parts))
            return cls(weights, Gaussian(mean, read("std", lambda row: positive(row, parts))))
        with located("inputs"):
            names = distinct(table.inputs)
        mean = read("mean", lambda rows: each_of(rows, parts, lambda row: numbers(row, names)))
        covariance = read(
            "covariance", lambda rows: each_of(rows, parts, lambda m: read_covariance(m, names))
        )
        return cls(weights, MultivariateGaussian(names, mean, covariance))

    def to_table(self, states: Sequence[str]) -> dict[str, Any]:
        def by_state(flat: Floats) -> dict[str, Any]:
            return by_name(states, flat.reshape(*self.weights.shape, *flat.shape[1:]))

        parts = self.components
        table = {"weights": by_name(states, self.weights), "mean": by_state(parts.mean)}
        if isinstance(parts, Gaussian):
            return table | {"std": by_state(parts.std)}
        return {"inputs": list(parts.names), **table, "covariance": by_state(parts.covariance)}

    @classmethod
    def first_guess(cls, column: ColumnSummary, states: int) -> Gaussian:
        """One Gaussian, for `split` to divide once the states differ."""
        return Gaussian.first_guess(column, states)

    @classmethod
    def split(cls, whole: Gaussian) -> Self:
        means = whole.mean[:, None] + whole.std[:, None] * np.linspace(-1, 1, _COMPONENTS)
        components = Gaussian(means.ravel(), whole.std.repeat(_COMPONENTS) / 2)
        return cls(np.full(means.shape, 1 / _COMPONENTS), components)

    def inputs(self, name: str) -> dict[str, Input]:
        return self.components.inputs(name)

    def log_density(self, values: Floats, out: Floats) -> None:
        densities.mixture(values, self._parts(values), self._log_weights, out)

    def _parts(self, values: Floats) -> Floats:
        parts = np.empty((len(values), self.weights.size))
        self.components.log_density(values, parts)
        return parts.reshape(len(values), *self.weights.shape)

    def sample(self, path: Indices, random: np.random.Generator) -> Samples:
        (chosen,) = Categorical(self.weights).sample(path, random)
        return self.components.sample(path * self.weights.shape[1] + chosen, random)

    def statistics(self, values: Floats, weights: Floats, prior: Prior) -> Floats:
        """Those of the components, among which each state's weight is shared out."""
        parts, whole = self._parts(values), np.empty_like(weights)
        densities.mixture(values, parts, self._log_weights, whole)
        whole[whole == -np.inf] = 0
        shares = np.exp(parts + self._log_weights - whole[:, :, None]) * weights[:, :, None]
        return self.components.statistics(values, shares.reshape(-1, self.weights.size), prior)

    def refit(self, statistics: Floats, prior: Prior) -> Self:
        counts = statistics[0] if isinstance(self.components, Gaussian) else statistics[:, -1, -1]
        weights = proportions(counts.reshape(self.weights.shape), self.weights, prior.pseudo_count)
        return type(self)(weights, self.components.refit(statistics, prior))


def _component_names(rows: Any) -> list[str]:
    """The names that the weights use, or else a number for each."""
    if all(isinstance(row, Mapping) for row in rows):
        return list(dict.fromkeys(name for row in rows for name in row))
    count = len(rows[0]) if isinstance(rows[0], Collection) else 1
    return [f"component {number + 1}" for number in range(count)]
