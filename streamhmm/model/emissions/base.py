"""What an emission family provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import create_model

from streamhmm.arrays import Floats, Indices
from streamhmm.errors import InputError
from streamhmm.kernels import tallies
from streamhmm.kernels.lanes import aligned_zeros
from streamhmm.kernels.packed import padded
from streamhmm.limits import MAX_MAGNITUDE
from streamhmm.model.column_summary import ColumnSummary
from streamhmm.model.inputs import Input
from streamhmm.model.parameters import Listed, by_name
from streamhmm.schema import Section, located

NO_WEIGHT = 1e-100  # a state with less keeps its parameters

Samples = list[NDArray[Any]]  # observations, for each input


class Prior(NamedTuple):
    """What a fit knows before it sees which state gave which reading."""

    centre: Floats  # by column; moments are taken about it, so that their digits do not cancel
    floor: Floats  # by column: the least standard deviation
    pseudo_count: float  # imagined sightings of each symbol that is not ruled out


class Emission(ABC):
    """How each state gives rise to the readings of one or more inputs."""

    family: ClassVar[str]  # its name, in a model file and after `--family`
    description: ClassVar[str]  # in a fit's report: "a Gaussian" for power
    rank: ClassVar[int] = 100  # its place in lists of families
    table_type: ClassVar[type[Section]]  # the keys of its table in a model file

    @classmethod
    @abstractmethod
    def from_table(cls, table: Any, states: Sequence[str]) -> Self:
        """Check the numbers of a `table_type`."""

    @abstractmethod
    def to_table(self, states: Sequence[str]) -> dict[str, Any]:
        """Plain values that `from_table` reads back exactly, without `family`."""

    @classmethod
    def first_guess(cls, column: ColumnSummary, states: int) -> "Emission":
        """Where a fit starts: all states alike. Raises if the readings do not suit the family."""
        raise InputError(f"{column.name}: {cls.family} can be fitted only from a starting model")

    def inputs(self, name: str) -> dict[str, Input]:
        """The inputs that it covers, in the order of their columns, when its table has `name`."""
        return {name: Input()}

    @abstractmethod
    def log_density(self, values: Floats, out: Floats) -> None:
        """Fill `out`, (steps, states), from encoded `values`, (steps, columns). Missing gives 0.

        A row's result must not depend on the other rows. It is never NaN or +inf, whatever the
        values: one that the input could not have given is missing or impossible.
        """

    @abstractmethod
    def sample(self, path: Indices, random: np.random.Generator) -> Samples:
        """Observations for each input, along a path of states."""

    @abstractmethod
    def statistics(self, values: Floats, weights: Floats, prior: Prior) -> Floats:
        """Sufficient statistics of `values`, where `weights` is (steps, states).

        Under one prior, those of different steps add up, and may be scaled to forget.
        They are finite, whatever the values.
        """

    @abstractmethod
    def refit(self, statistics: Floats, prior: Prior) -> Self:
        """The parameters that suit the statistics best."""


class ScalarEmission(Emission):
    """A family of one input, each of whose parameters is a number for each state."""

    # Each key of its table, and what reads and checks it. A key is an argument and an attribute.
    parameters: ClassVar[Sequence[tuple[str, Callable[[Any, Sequence[str]], Floats]]]]
    input_type: ClassVar[type[Input]] = Input

    def __init_subclass__(cls) -> None:
        keys: dict[str, Any] = {"family": Literal[cls.family]}
        keys |= {key: Listed for key, _ in cls.parameters}
        cls.table_type = create_model(f"{cls.__name__}Table", __base__=Section, **keys)

    @classmethod
    def from_table(cls, table: Any, states: Sequence[str]) -> Self:
        found = {}
        for key, read in cls.parameters:
            with located(key):
                found[key] = read(getattr(table, key), states)
        return cls(**found)

    def to_table(self, states: Sequence[str]) -> dict[str, Any]:
        return {key: by_name(states, getattr(self, key)) for key, _ in self.parameters}

    def inputs(self, name: str) -> dict[str, Input]:
        return {name: self.input_type()}


def within_limits(values: Floats) -> Floats:
    """With NaN for a value that is too large to learn from."""
    return np.where(np.abs(values) > MAX_MAGNITUDE, np.nan, values)


def padded_rows(rows: Floats) -> Floats:
    """A table of (any, states), in the shape that the kernels load."""
    table = aligned_zeros(len(rows), padded(rows.shape[1]))
    table[:, : rows.shape[1]] = rows
    return table


def log(probabilities: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def moments(values: Floats, centre: float, weights: Floats) -> Floats:
    """(3, states): the weight of the values present, and their two moments about `centre`."""
    sums = aligned_zeros(3, padded(weights.shape[1]))
    tallies.moments(values, centre, weights, sums)
    return sums[:, : weights.shape[1]]


def ratio(sums: Floats, weight: Floats, otherwise: Floats) -> Floats:
    return np.where(weight > NO_WEIGHT, sums / np.maximum(weight, NO_WEIGHT), otherwise)


def proportions(counts: Floats, before: Floats, pseudo_count: float | Floats) -> Floats:
    """Rows of probabilities. Pseudo-counts go only where `before` is above 0."""
    counts = counts + pseudo_count * (before > 0)
    return ratio(counts, counts.sum(axis=-1, keepdims=True), before)
