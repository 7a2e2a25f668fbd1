"""Encoded readings to learn from: one or more sequences, end to end."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhmm.arrays import Floats, Indices
from streamhmm.model.inputs import Input

UNLABELLED = -1
_STRETCH = 500  # steps that stay together in a sample
_SEQUENCE_COST = 50  # in steps; a sample of many short sequences is made smaller


@dataclass(frozen=True, eq=False)
class Dataset:
    inputs: Mapping[str, Input]
    values: Floats  # (steps, columns), NaN where missing
    starts: Indices  # each sequence's first step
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
        is_plain = first.symbols is not None and not others and not np.isnan(self.values).any()
        return self.values.astype(np.intp) if is_plain else None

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

    def rearranged(self, names: Sequence[str]) -> "Dataset":
        """With its inputs, which take a column each, in another order."""
        places = [list(self.inputs).index(name) for name in names]
        inputs = {name: self.inputs[name] for name in names}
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
