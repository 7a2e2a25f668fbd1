"""A number with normal noise."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from streamhmm.kernels import densities
from streamhmm.kernels.compiler import Floats, Indices
from streamhmm.model.emissions.base import Emission, padded_rows
from streamhmm.model.parameters import Listed, by_name, numbers, positive
from streamhmm.schema import Section, located


class Gaussian(Emission):
    family = "gaussian"

    class Table(Section):
        family: Literal["gaussian"]
        mean: Listed
        std: Listed

    def __init__(self, mean: Floats, std: Floats) -> None:
        self.mean = mean
        self.std = std
        peak = -np.log(std) - math.log(math.tau) / 2
        self._table = padded_rows(np.array([mean, math.sqrt(0.5) / std, peak]))

    @classmethod
    def from_table(cls, table: Table, states: Sequence[str]) -> Self:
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
