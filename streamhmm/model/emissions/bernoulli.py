"""A switch: on or off."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from streamhmm.arrays import Floats, Indices
from streamhmm.model.emissions.base import Emission, Prior
from streamhmm.model.emissions.categorical import Categorical
from streamhmm.model.inputs import BinaryInput, Input
from streamhmm.model.parameters import Listed, by_name, numbers, require
from streamhmm.schema import Section, located


class BernoulliTable(Section):
    family: Literal["bernoulli"]
    probability: Listed


class Bernoulli(Emission):
    family = "bernoulli"
    table_type = BernoulliTable

    def __init__(self, probability: Floats) -> None:
        self.probability = probability
        self._symbols = Categorical(np.column_stack([1 - probability, probability]))

    @classmethod
    def from_table(cls, table: BernoulliTable, states: Sequence[str]) -> Self:
        with located("probability"):
            chance = numbers(table.probability, states)
            require((chance >= 0) & (chance <= 1), chance, states, "a probability, from 0 to 1")
        return cls(chance)

    def to_table(self, states: Sequence[str]) -> dict[str, Any]:
        return {"probability": by_name(states, self.probability)}

    def inputs(self, name: str) -> dict[str, Input]:
        return {name: BinaryInput()}

    def log_density(self, values: Floats, out: Floats) -> None:
        self._symbols.log_density(values, out)

    def sample(self, path: Indices, random: np.random.Generator) -> list[NDArray[Any]]:
        return self._symbols.sample(path, random)

    def statistics(self, values: Floats, weights: Floats, prior: Prior) -> Floats:
        return self._symbols.statistics(values, weights, prior)

    def refit(self, statistics: Floats, prior: Prior) -> Self:
        return type(self)(self._symbols.refit(statistics, prior).probabilities[:, 1])
