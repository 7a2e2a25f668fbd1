"""When a stream has stopped fitting its model."""

from functools import cached_property
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, FiniteFloat

from streamhmm.arrays import Floats
from streamhmm.schema import Section

_WINDOWS_REMEMBERED = 16  # an older step has a ten-millionth of its weight left


class AnomalyAlarm(Section):
    """The score is a running mean of surprise, over about `window` steps with evidence."""

    model_config = ConfigDict(title="Anomaly")

    threshold: FiniteFloat
    window: Annotated[int, Field(ge=1)] = 20
    usual: FiniteFloat = 0.0  # the score of a stream that fits, where a new stream starts
    false_alarm_rate: Annotated[float, Field(gt=0, lt=1)] | None = None  # a record of calibration

    def next(self, score: float, alarmed: bool, surprise: float) -> tuple[float, bool]:
        """The score and the alarm after a step. An impossible reading's surprise is infinite."""
        ceiling, clear = self._levels
        score += (min(surprise, ceiling) - score) / self.window
        return score, score > (clear if alarmed else self.threshold)

    def scores(self, surprises: Floats) -> Floats:
        """What `next` gives at each step of a new stream, all at once."""
        ceiling, _ = self._levels
        fading = (1 - 1 / self.window) ** np.arange(_WINDOWS_REMEMBERED * self.window)
        excess = np.minimum(surprises, ceiling) - self.usual
        return self.usual + np.convolve(excess, fading / self.window)[: len(excess)]

    def alarms(self, surprises: Floats) -> NDArray[np.bool_]:
        scores, (_, clear) = self.scores(surprises), self._levels
        steps = np.arange(len(scores))
        raised = np.maximum.accumulate(np.where(scores > self.threshold, steps, -1))
        cleared = np.maximum.accumulate(np.where(scores <= clear, steps, -1))
        return raised > cleared

    @cached_property
    def _levels(self) -> tuple[float, float]:
        """The most surprise that a step counts for, and the score at which an alarm clears.

        Uncapped, one wild reading would hold the alarm for hundreds of steps. Clearing only
        halfway back keeps a score that hovers from raising alarm after alarm.
        """
        margin = abs(self.threshold - self.usual)
        return self.threshold + max(margin, 1.0) * self.window, self.threshold - margin / 2
