"""What one column's readings say before any state is known."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamhmm.arrays import Floats
from streamhmm.model.inputs import Input

MOST_CODES = 64
_FEW = 8  # distinct values, which are better taken as levels than as a measurement
_ROUNDING = 0.5  # of the resolution: a narrower Gaussian gives rounded values a total well over 1
_LEAST_FLOOR = 1e-100


@dataclass(frozen=True, eq=False)
class ColumnSummary:
    name: str
    input: Input
    present: Floats  # the readings that are not missing

    @cached_property
    def _ordered(self) -> Floats:
        return np.sort(self.present)

    @cached_property
    def distinct(self) -> Floats:
        return self._ordered[np.diff(self._ordered, prepend=-np.inf) > 0]

    @property
    def is_few(self) -> bool:
        return len(self.distinct) <= _FEW

    @cached_property
    def is_count(self) -> bool:
        return bool(self.distinct[0] >= 0 and (self.distinct % 1 == 0).all())

    @property
    def may_be_codes(self) -> bool:
        """Whole numbers may stand for events, whose order then means nothing."""
        return _FEW < len(self.distinct) <= MOST_CODES and self.is_count

    @property
    def is_binary(self) -> bool:
        return np.array_equal(self.distinct, (0, 1))

    @cached_property
    def resolution(self) -> float:
        return float(np.diff(self.distinct).min()) if len(self.distinct) > 1 else 1.0

    @cached_property
    def centre(self) -> float:
        return float(self._ordered[len(self._ordered) // 2]) if len(self.present) else 0.0

    @cached_property
    def spread(self) -> float:
        """A standard deviation that a few wild readings do not move. Never 0."""
        if len(self.distinct) < 2:
            return max(1.0, abs(self.centre))
        wild = len(self.present) // 200
        tame = np.clip(self.present, self._ordered[wild], self._ordered[-1 - wild])
        return max(float((tame if np.ptp(tame) else self.present).std()), _LEAST_FLOOR)

    @cached_property
    def floor(self) -> float:
        """The least deviation of a state: one that sits on a repeated value would have none."""
        if self.is_few:
            return self.spread / 100
        steps = np.abs(np.diff(self.present))
        jitter = float(np.median(steps[steps > 0]))
        return max(min(self.spread / 100, jitter / 4), _ROUNDING * self.resolution, _LEAST_FLOOR)
