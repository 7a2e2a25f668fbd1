"""Several numbers with normal noise that is correlated."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from streamhmm.arrays import Floats, Indices
from streamhmm.errors import InputError
from streamhmm.kernels import densities
from streamhmm.model.emissions.base import Emission, Prior, Samples, ratio, within_limits
from streamhmm.model.inputs import Input
from streamhmm.model.parameters import Listed, by_name, distinct, each_of, numbers, require
from streamhmm.schema import Section, located

MAX_INPUTS = 256
InputNames = Annotated[
    list[Annotated[str, Field(min_length=1)]], Field(min_length=1, max_length=MAX_INPUTS)
]

_SINGULAR = 1e-12  # the least eigenvalue of a correlation matrix
_ASYMMETRY = 1e-6
_PATTERNS_KEPT = 64


class MultivariateGaussianTable(Section):
    family: Literal["multivariate_gaussian"]
    inputs: InputNames
    mean: Listed
    covariance: Listed


class MultivariateGaussian(Emission):
    family = "multivariate_gaussian"
    description = "a joint Gaussian"
    rank = 6
    table_type = MultivariateGaussianTable

    def __init__(self, names: Sequence[str], mean: Floats, covariance: Floats) -> None:
        """`covariance` is one matrix for each state, or one that they share and keep sharing."""
        self.names = tuple(names)
        self.mean = np.ascontiguousarray(mean)
        self.covariance = covariance
        self._each = np.broadcast_to(covariance, (len(mean), len(names), len(names)))
        self._marginals: dict[bytes, tuple[Floats, Floats]] = {}

    @classmethod
    def from_table(cls, table: MultivariateGaussianTable, states: Sequence[str]) -> Self:
        with located("inputs"):
            names = distinct(table.inputs)
        with located("mean"):
            mean = each_of(table.mean, states, lambda row: numbers(row, names))
        with located("covariance"):
            if _depth(table.covariance) < 3:
                return cls(names, mean, read_covariance(table.covariance, names))
            matrices = each_of(table.covariance, states, lambda m: read_covariance(m, names))
        return cls(names, mean, matrices)

    def to_table(self, states: Sequence[str]) -> dict[str, Any]:
        tied = self.covariance.ndim == 2
        return {
            "inputs": list(self.names),
            "mean": by_name(states, self.mean),
            "covariance": self.covariance.tolist() if tied else by_name(states, self.covariance),
        }

    def inputs(self, name: str) -> dict[str, Input]:
        return {each: Input() for each in self.names}

    def log_density(self, values: Floats, out: Floats) -> None:
        for seen, rows in _by_pattern(values):
            part = out[rows]
            densities.joint_gaussian(values[rows], seen, self.mean, *self._marginal(seen), part)
            out[rows] = part

    def _marginal(self, seen: Indices) -> tuple[Floats, Floats]:
        """For the columns seen: each state's whitening matrix, and log-density at its mean."""
        if (found := self._marginals.get(seen.tobytes())) is None:
            if len(self._marginals) >= _PATTERNS_KEPT:
                self._marginals.clear()
            factors = np.linalg.cholesky(self._each[:, seen[:, None], seen])
            widths = np.log(factors.diagonal(axis1=1, axis2=2) * math.sqrt(math.tau))
            whitening = np.ascontiguousarray(np.linalg.inv(factors), np.float64)
            found = self._marginals[seen.tobytes()] = whitening, 0.0 - widths.sum(axis=1)
        return found

    def sample(self, path: Indices, random: np.random.Generator) -> Samples:
        drawn = random.standard_normal((len(path), len(self.names)))
        for state, factor in enumerate(np.linalg.cholesky(self._each)):
            drawn[path == state] = self.mean[state] + drawn[path == state] @ factor.T
        return list(drawn.T)

    def statistics(self, values: Floats, weights: Floats, prior: Prior) -> Floats:
        """For each state, the weighted sum of x x', where x is a centred reading and then 1.

        A missing number counts as its expectation given the others, with the variance that is left.
        """
        size, values = len(self.names), within_limits(values)
        sums = np.zeros((len(self.mean), size + 1, size + 1))
        for seen, rows in _by_pattern(values):
            if not len(seen):
                continue
            present, shares = values[rows], weights[rows]
            filled = np.vstack([(present - prior.centre).T, np.ones(len(present))])
            for state, (mean, covariance) in enumerate(zip(self.mean, self._each, strict=True)):
                share = shares[:, state]
                if len(seen) < size:
                    gain = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen]).T
                    expected = (present - mean)[:, seen] @ gain.T + (mean - prior.centre)
                    filled[:size] = expected.T
                    variance_left = covariance - gain @ covariance[seen]
                    sums[state, :size, :size] += share.sum() * variance_left
                sums[state] += (filled * share) @ filled.T
        return sums

    def refit(self, statistics: Floats, prior: Prior) -> Self:
        weight, first = statistics[:, -1, -1:], statistics[:, -1, :-1]
        offset = ratio(first, weight, self.mean - prior.centre)
        scatter = statistics[:, :-1, :-1] - first[:, :, None] * offset[:, None, :]
        if self.covariance.ndim == 2:
            covariance = ratio(scatter.sum(axis=0), weight.sum(), self.covariance)
        else:
            covariance = ratio(scatter, weight[:, :, None], self.covariance)
        return type(self)(self.names, prior.centre + offset, _floored(covariance, prior.floor))


def _floored(covariance: Floats, floor: Floats) -> Floats:
    """The likeliest matrix that is no narrower than the floor in any direction."""
    variance = covariance.diagonal(axis1=-2, axis2=-1)
    # Inputs that repeat each other must not make a matrix that the model file would refuse.
    unit = np.sqrt(np.maximum(floor**2, 1000 * _SINGULAR * variance))
    units = unit[..., :, None] * unit[..., None, :]
    spreads, axes = np.linalg.eigh(covariance / units)
    lift = (axes * np.maximum(1 - spreads, 0)[..., None, :]) @ axes.mT
    lifted: Floats = covariance + lift * units
    return (lifted + lifted.mT) / 2


def _by_pattern(values: Floats) -> Iterator[tuple[Indices, slice | Indices]]:
    """Each set of columns that some rows have, and those rows."""
    missing = np.isnan(values)
    if not missing.any():
        yield np.arange(values.shape[1]), slice(None)
        return
    order = np.lexsort(np.packbits(missing, axis=1).T)
    changes = np.flatnonzero(np.diff(missing[order], axis=0).any(axis=1)) + 1
    for rows in np.split(order, changes):
        yield np.flatnonzero(~missing[rows[0]]), rows


def read_covariance(given: Any, names: Sequence[str]) -> Floats:
    matrix = each_of(given, names, lambda row: numbers(row, names, absent=0.0))
    variance = matrix.diagonal()
    require(variance > 0, variance, names, "above 0, as a variance")
    correlation = matrix / np.sqrt(variance) / np.sqrt(variance)[:, None]
    if (uneven := np.argwhere(abs(correlation - correlation.T) > _ASYMMETRY)).size:
        row, column = uneven[0]
        raise InputError(
            f"is not symmetric: {names[row]} with {names[column]} is {matrix[row, column]:g},"
            f" and the reverse is {matrix[column, row]:g}"
        )
    if not np.linalg.eigvalsh(correlation)[0] > _SINGULAR:
        raise InputError(
            "is singular or not positive definite; leave out an input that the others determine,"
            " or raise the diagonal"
        )
    symmetric: Floats = matrix / 2 + matrix.T / 2
    return symmetric


def _depth(given: Any) -> int:
    """How deeply lists and tables nest, by their first entries."""
    if isinstance(given, Mapping):
        given = list(given.values())
    if isinstance(given, np.ndarray):
        return given.ndim
    return 1 + _depth(given[0]) if isinstance(given, list | tuple) and given else 0
