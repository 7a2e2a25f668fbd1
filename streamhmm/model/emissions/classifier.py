"""Another model's probability for each state, which the transitions then steady."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from streamhmm.arrays import Floats, Indices
from streamhmm.kernels import densities
from streamhmm.model.emissions.base import Emission, Prior, Samples
from streamhmm.model.inputs import Input, ScoresInput
from streamhmm.model.parameters import Listed, by_name, distribution, require
from streamhmm.schema import Section, located


class ClassifierTable(Section):
    family: Literal["classifier"]
    priors: Listed = None
    floor: Annotated[float, Field(ge=0, lt=1)] = 0.0


class Classifier(Emission):
    """By Bayes' rule, score / prior is the likelihood, but for a factor that all states share."""

    family = "classifier"
    description = "a classifier's scores"
    rank = 8
    table_type = ClassifierTable

    def __init__(self, states: Sequence[str], priors: Floats, floor: float = 0.0) -> None:
        self.states = states
        self.priors = priors
        self.floor = floor
        self._log_priors = np.log(priors)

    @classmethod
    def from_table(cls, table: ClassifierTable, states: Sequence[str]) -> Self:
        if table.priors is None:
            return cls(states, np.full(len(states), 1 / len(states)), table.floor)
        with located("priors"):
            priors = distribution(table.priors, states)
            require(priors > 0, priors, states, "above 0")
        return cls(states, priors, table.floor)

    def to_table(self, states: Sequence[str]) -> dict[str, Any]:
        floor = {"floor": self.floor} if self.floor else {}
        return floor | {"priors": by_name(states, self.priors)}

    def inputs(self, name: str) -> dict[str, Input]:
        return {name: ScoresInput(self.states)}

    def log_density(self, values: Floats, out: Floats) -> None:
        densities.classifier(values, self.floor, self._log_priors, out)

    def sample(self, path: Indices, random: np.random.Generator) -> Samples:
        """The scores of a classifier that is calibrated and often unsure."""
        draws = random.gamma(len(self.priors) * self.priors + np.eye(len(self.priors))[path])
        return [draws / draws.sum(axis=1, keepdims=True)]

    def statistics(self, values: Floats, weights: Floats, prior: Prior) -> Floats:
        return np.zeros(0)

    def refit(self, statistics: Floats, prior: Prior) -> Self:
        """The priors belong to the classifier's own training, so there is nothing to learn."""
        return self
