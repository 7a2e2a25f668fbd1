"""A switch: on or off."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from streamhmm.arrays import Floats, Indices
from streamhmm.errors import InputError
from streamhmm.model.column_summary import ColumnSummary
from streamhmm.model.emissions.base import Prior, Samples, ScalarEmission
from streamhmm.model.emissions.categorical import Categorical
from streamhmm.model.inputs import BinaryInput
from streamhmm.model.parameters import numbers, require


def _chances(given: Any, states: Sequence[str]) -> Floats:
    chance = numbers(given, states)
    require((chance >= 0) & (chance <= 1), chance, states, "a probability, from 0 to 1")
    return chance


class Bernoulli(ScalarEmission):
    family = "bernoulli"
    description = "on or off"
    rank = 4
    parameters = (("probability", _chances),)
    input_type = BinaryInput

    def __init__(self, probability: Floats) -> None:
        self.probability = probability
        self._symbols = Categorical(np.column_stack([1 - probability, probability]))

    @classmethod
    def first_guess(cls, column: ColumnSummary, states: int) -> Self:
        if not np.isin(column.distinct, (0, 1)).all():
            raise InputError(f"{column.name}: bernoulli needs on/off, true/false or 1/0")
        return cls(np.full(states, 0.5))

    def log_density(self, values: Floats, out: Floats) -> None:
        self._symbols.log_density(values, out)

    def sample(self, path: Indices, random: np.random.Generator) -> Samples:
        return self._symbols.sample(path, random)

    def statistics(self, values: Floats, weights: Floats, prior: Prior) -> Floats:
        return self._symbols.statistics(values, weights, prior)

    def refit(self, statistics: Floats, prior: Prior) -> Self:
        return type(self)(self._symbols.refit(statistics, prior).probabilities[:, 1])
