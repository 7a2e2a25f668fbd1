"""A number with heavy-tailed noise, so that one wild reading counts for little."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from streamhmm.arrays import Floats, Indices
from streamhmm.kernels import densities
from streamhmm.model.column_summary import ColumnSummary
from streamhmm.model.emissions.base import Prior, Samples, ScalarEmission, moments, ratio
from streamhmm.model.parameters import numbers, positive, require

_MOST_DF = 1e6  # beyond it, the difference of two log-gammas loses its digits
_FIRST_DF, _FITTED_DF = 4.0, (1.0, 200.0)
_log_gamma = np.vectorize(math.lgamma, otypes=[float])


def _degrees(given: Any, states: Sequence[str]) -> Floats:
    df = positive(given, states)
    require(df <= _MOST_DF, df, states, "a million at most; or use the gaussian family")
    return df


class StudentT(ScalarEmission):
    family = "student_t"
    description = "heavy tails (Student's t)"
    rank = 5
    parameters = (("mean", numbers), ("scale", positive), ("df", _degrees))

    def __init__(self, mean: Floats, scale: Floats, df: Floats) -> None:
        self.mean = mean
        self.scale = scale
        self.df = df
        width, power = scale * np.sqrt(df), (df + 1) / 2
        peak = _log_gamma(power) - _log_gamma(df / 2) - np.log(width) - math.log(math.pi) / 2
        self._table = np.array([mean, width, power, peak])

    @classmethod
    def first_guess(cls, column: ColumnSummary, states: int) -> Self:
        return cls(*(np.full(states, each) for each in (column.centre, column.spread, _FIRST_DF)))

    def log_density(self, values: Floats, out: Floats) -> None:
        densities.student_t(values, self._table, out)

    def sample(self, path: Indices, random: np.random.Generator) -> Samples:
        return [self.mean[path] + self.scale[path] * random.standard_t(self.df[path])]

    def statistics(self, values: Floats, weights: Floats, prior: Prior) -> Floats:
        """A t is a Gaussian whose precision is drawn anew for each reading."""
        with np.errstate(over="ignore"):
            precision = (self.df + 1) / (self.df + ((values - self.mean) / self.scale) ** 2)
        precision[precision == 0] = 1e-300  # so that a reading beyond all reach has a logarithm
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
