"""A number with heavy-tailed noise, so that one wild reading counts for little."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from streamhmm.arrays import Floats, Indices
from streamhmm.kernels import scalar_densities
from streamhmm.model.emissions.base import Emission, Prior, moments, ratio
from streamhmm.model.parameters import Listed, by_name, numbers, positive, require
from streamhmm.schema import Section, located

_MOST_DF = 1e6  # beyond it, the difference of two log-gammas loses its digits
_FITTED_DF = (1.0, 200.0)
_log_gamma = np.vectorize(math.lgamma, otypes=[float])


class StudentTTable(Section):
    family: Literal["student_t"]
    mean: Listed
    scale: Listed
    df: Listed


class StudentT(Emission):
    family = "student_t"
    table_type = StudentTTable

    def __init__(self, mean: Floats, scale: Floats, df: Floats) -> None:
        self.mean = mean
        self.scale = scale
        self.df = df
        width, power = scale * np.sqrt(df), (df + 1) / 2
        peak = _log_gamma(power) - _log_gamma(df / 2) - np.log(width) - math.log(math.pi) / 2
        self._table = np.array([mean, width, power, peak])

    @classmethod
    def from_table(cls, table: StudentTTable, states: Sequence[str]) -> Self:
        with located("mean"):
            mean = numbers(table.mean, states)
        with located("scale"):
            scale = positive(table.scale, states)
        with located("df"):
            df = positive(table.df, states)
            require(df <= _MOST_DF, df, states, "a million at most; or use the gaussian family")
        return cls(mean, scale, df)

    def to_table(self, states: Sequence[str]) -> dict[str, Any]:
        parameters = {"mean": self.mean, "scale": self.scale, "df": self.df}
        return {key: by_name(states, values) for key, values in parameters.items()}

    def log_density(self, values: Floats, out: Floats) -> None:
        scalar_densities.student_t(values, self._table, out)

    def sample(self, path: Indices, random: np.random.Generator) -> list[NDArray[Any]]:
        return [self.mean[path] + self.scale[path] * random.standard_t(self.df[path])]

    def statistics(self, values: Floats, weights: Floats, prior: Prior) -> Floats:
        """A t is a Gaussian whose precision is drawn anew for each reading."""
        precision = (self.df + 1) / (self.df + ((values - self.mean) / self.scale) ** 2)
        unevenness = precision - np.log(precision) - 1 + _log_less_digamma((self.df + 1) / 2)
        return np.vstack(
            [
                moments(values, prior.centre[0], weights * precision),
                moments(values, 0.0, weights)[0],
                moments(values, 0.0, weights * unevenness)[0],
            ]
        )

    def refit(self, statistics: Floats, prior: Prior) -> Self:
        precision, first, second, weight, unevenness = statistics
        offset = ratio(first, precision, self.mean - prior.centre)
        # Over the precision and not the weight: the same fixed point, reached much sooner.
        variance = ratio(second - first * offset, precision, self.scale**2)
        wanted = ratio(unevenness, weight, _log_less_digamma(self.df / 2))
        df = self.df
        for _ in range(20):  # the function is nearly 1 / df, so this soon settles
            df = np.clip(df * _log_less_digamma(df / 2) / wanted, *_FITTED_DF)
        scale = np.sqrt(np.maximum(variance, prior.floor**2))
        return type(self)(prior.centre + offset, scale, df)


def _log_less_digamma(x: Floats) -> Floats:
    """By the asymptotic series, ten steps up the recurrence."""
    far = x + 10
    series = 1 / (2 * far) + 1 / (12 * far**2) - 1 / (120 * far**4) + 1 / (252 * far**6)
    result: Floats = series + np.log(x / far) + (1 / (x[:, None] + np.arange(10))).sum(axis=1)
    return result
