"""When a stream has stopped fitting its model."""

from typing import Annotated

from pydantic import Field, FiniteFloat

from streamhmm.schema import Section


class Anomaly(Section):
    """The score is a running mean of surprise, over about `window` steps with evidence."""

    threshold: FiniteFloat
    window: Annotated[int, Field(ge=1)] = 20
    usual: FiniteFloat = 0.0  # the score of a stream that fits, where a new stream starts
    false_alarm_rate: Annotated[float, Field(gt=0, lt=1)] | None = None  # a record of calibration

    def next(self, score: float, alarmed: bool, surprise: float) -> tuple[float, bool]:
        """The score and the alarm after a step. An impossible reading's surprise is infinite."""
        margin = abs(self.threshold - self.usual)
        # Uncapped, one wild reading would hold the alarm for hundreds of steps.
        capped = min(surprise, self.threshold + max(margin, 1.0) * self.window)
        score += (capped - score) / self.window
        # Clearing only halfway back keeps a score that hovers from raising alarm after alarm.
        return score, score > (self.threshold - margin / 2 if alarmed else self.threshold)
