"""Encoded readings to learn from: one or more sequences, end to end."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhmm.arrays import Floats, Indices
from streamhmm.errors import InputError
from streamhmm.limits import MAX_MAGNITUDE
from streamhmm.model.column_summary import ColumnSummary
from streamhmm.model.inputs import Input

UNLABELLED = -1
_STRETCH = 500  # steps that stay together in a sample
_SEQUENCE_COST = 50  # in steps; a sample of many short sequences is made smaller


@dataclass(frozen=True, eq=False)
class Dataset:
    inputs: Mapping[str, Input]
    values: Floats  # (steps, columns), NaN where missing
    # Each sequence's first step. Unless they are given, all steps are one sequence.
    starts: Indices = field(default_factory=lambda: np.zeros(1, np.intp))
    states: tuple[str, ...] = ()  # what the labels stand for
    labels: Indices | None = None
    times: Floats | None = None
    midway: bool = False  # the sequences were cut from longer ones, so they may start in any state

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def labelled_steps(self) -> int:
        return 0 if self.labels is None else int(np.count_nonzero(self.labels != UNLABELLED))

    @property
    def fully_labelled(self) -> bool:
        return self.labelled_steps == len(self)

    @cached_property
    def follows(self) -> Indices:
        """The steps that have one before them in their sequence."""
        return np.delete(np.arange(len(self)), self.starts)

    @cached_property
    def symbols(self) -> NDArray[Any] | None:
        """The values as indices, which the kernels take faster, if they are one input's symbols."""
        first, *others = self.inputs.values()
        # The kernels do not check an index, and these values may come from a store.
        if first.symbols and not others and np.isin(self.values, range(len(first.symbols))).all():
            return self.values.astype(np.intp)
        return None

    def sequences(self) -> Iterator[slice]:
        return (slice(*ends) for ends in pairwise([*self.starts.tolist(), len(self)]))

    def label_weights(self) -> Floats:
        """(steps, states): 1 for a step's label, and 0 elsewhere."""
        assert self.labels is not None
        # UNLABELLED picks the last row, which is all zeros.
        return np.eye(len(self.states) + 1, len(self.states)).take(self.labels, axis=0)

    def select(self, rows: Indices) -> "Dataset":
        """Some steps, in order. A new sequence starts wherever one was left out."""
        starts = np.flatnonzero((np.diff(rows, prepend=-2) > 1) | np.isin(rows, self.starts))
        labels = None if self.labels is None else self.labels[rows]
        times = None if self.times is None else self.times[rows]
        values = self.values[rows]
        return replace(self, values=values, starts=starts, labels=labels, times=times, midway=True)

    def columns(self) -> list[ColumnSummary]:
        owners = [(name, input) for name, input in self.inputs.items() for _ in range(input.width)]
        columns = []
        for (name, input), values in zip(owners, self.values.T, strict=True):
            present = values[~np.isnan(values)]
            if (largest := np.abs(present).max(initial=0)) > MAX_MAGNITUDE:
                raise InputError(f"{name}: has a reading of size {largest:g}, too large to fit")
            columns.append(ColumnSummary(name, input, present))
        return columns

    def measurements_first(self) -> "Dataset":
        """A joint Gaussian covers neighbouring columns, so switches and symbols go last."""
        columns = sorted(self.columns(), key=lambda c: c.input.symbols is not None or c.is_few)
        places = [list(self.inputs).index(column.name) for column in columns]
        inputs = {column.name: column.input for column in columns}
        return replace(self, inputs=inputs, values=self.values.take(places, axis=1))

    def sample(self, steps: int) -> "Dataset":
        """About `steps`, in stretches from all over, some of which show each label."""
        steps = max(
            steps // 6, steps * len(self) // (len(self) + _SEQUENCE_COST * len(self.starts))
        )
        if len(self) <= steps:
            return self
        stretch = np.arange(len(self)) // _STRETCH
        pools = [np.arange(stretch[-1] + 1)]
        if self.labels is not None:
            pools += [np.unique(stretch[self.labels == state]) for state in range(len(self.states))]
        # Spread at random, since an even spacing could keep time with a daily cycle.
        random, quota = np.random.default_rng(0), max(1, steps // _STRETCH // len(pools))
        parts = [part for pool in pools for part in np.array_split(pool, quota) if len(part)]
        return self.select(np.flatnonzero(np.isin(stretch, [random.choice(p) for p in parts])))

    def folds(self, count: int) -> Iterator[tuple["Dataset", "Dataset"]]:
        """Data to train on, and the stretch of time that it leaves out."""
        counted = np.ones(len(self), np.intp) if self.labels is None else self.labels != UNLABELLED
        fold = (np.cumsum(counted) - counted) * count // counted.sum()
        for number in range(count):
            if 0 < np.count_nonzero(held := fold == number) < len(self):
                yield self.select(np.flatnonzero(~held)), self.select(np.flatnonzero(held))
