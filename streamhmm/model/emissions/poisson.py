"""A count of events."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from streamhmm.arrays import Floats, Indices
from streamhmm.kernels import densities
from streamhmm.model.emissions.base import Emission, Prior, log, moments, ratio
from streamhmm.model.inputs import CountInput, Input
from streamhmm.model.parameters import Listed, by_name, numbers, require
from streamhmm.schema import Section, located

_LARGEST_COUNT = 1e300  # the log of a larger one's factorial overflows


class PoissonTable(Section):
    family: Literal["poisson"]
    rate: Listed


class Poisson(Emission):
    family = "poisson"
    table_type = PoissonTable

    def __init__(self, rate: Floats) -> None:
        self.rate = rate
        self._table = np.array([rate, log(rate)])

    @classmethod
    def from_table(cls, table: PoissonTable, states: Sequence[str]) -> Self:
        with located("rate"):
            rate = numbers(table.rate, states)
            require(rate >= 0, rate, states, "0 or more")
        return cls(rate)

    def to_table(self, states: Sequence[str]) -> dict[str, Any]:
        return {"rate": by_name(states, self.rate)}

    def inputs(self, name: str) -> dict[str, Input]:
        return {name: CountInput()}

    def log_density(self, values: Floats, out: Floats) -> None:
        densities.poisson(np.minimum(values, _LARGEST_COUNT), self._table, out)

    def sample(self, path: Indices, random: np.random.Generator) -> list[NDArray[Any]]:
        return [random.poisson(self.rate[path])]

    def statistics(self, values: Floats, weights: Floats, prior: Prior) -> Floats:
        return moments(values, 0.0, weights)[:2]

    def refit(self, statistics: Floats, prior: Prior) -> Self:
        weight, events = statistics
        # A state in which nothing was counted must not rule out the first event.
        return type(self)(
            ratio(np.maximum(events, prior.pseudo_count * weight / (weight + 1)), weight, self.rate)
        )
