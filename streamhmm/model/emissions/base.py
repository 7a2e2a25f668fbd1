"""What an emission family provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from streamhmm.kernels.chain import padded
from streamhmm.kernels.compiler import Floats, Indices
from streamhmm.kernels.lanes import aligned_zeros
from streamhmm.model.inputs import Input
from streamhmm.schema import Section


class Emission(ABC):
    """How each state gives rise to the readings of one or more inputs."""

    family: ClassVar[str]
    Table: ClassVar[type[Section]]  # the keys of its table in a model file

    @classmethod
    @abstractmethod
    def from_table(cls, table: Any, states: Sequence[str]) -> Self:
        """Check the numbers of a `Table`."""

    @abstractmethod
    def to_table(self, states: Sequence[str]) -> dict[str, Any]:
        """Plain values that `from_table` reads back exactly, without `family`."""

    def inputs(self, name: str) -> dict[str, Input]:
        """The inputs that it covers, in the order of their columns, when its table has `name`."""
        return {name: Input()}

    @abstractmethod
    def log_density(self, values: Floats, out: Floats) -> None:
        """Fill `out`, (steps, states), from encoded `values`, (steps, columns). Missing gives 0.

        A row's result must not depend on the other rows, and is never NaN or +inf.
        """

    @abstractmethod
    def sample(self, path: Indices, random: np.random.Generator) -> list[NDArray[Any]]:
        """Observations for each input, along a path of states."""


def padded_rows(rows: Floats) -> Floats:
    """A table of (any, states), in the shape that the kernels load."""
    table = aligned_zeros(len(rows), padded(rows.shape[1]))
    table[:, : rows.shape[1]] = rows
    return table


def log(probabilities: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(probabilities)
