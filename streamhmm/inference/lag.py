"""Fixed-lag smoothing: what a step's state looks like, a few steps later."""

from dataclasses import replace

import msgspec
import numpy as np

from streamhmm.arrays import Floats
from streamhmm.inference.bank import NO_TABLE
from streamhmm.inference.expanded import ExpandedTransitions
from streamhmm.inference.saved import Belief
from streamhmm.inference.sequence import expectations, of_evidence
from streamhmm.kernels.forward import forward


class Lagged(msgspec.Struct, gc=False):
    """A stream's last few steps, oldest first. Arrays are little-endian float64."""

    belief: Belief | None = None  # at the oldest step, before what `evidence` still holds for it
    evidence: bytes = b""
    times: bytes = b""

    def follow(
        self,
        expanded: ExpandedTransitions,
        lag: int,
        step: int,
        row: Floats,
        filtered: Floats,
        time: float,
        is_carried: bool = False,
    ) -> Floats | None:
        """Add a step, with its evidence and its filtered probabilities over hidden states.

        Return the probabilities `lag` steps back, if we have seen that many. An episode that
        `is_carried` did not start from the model's initial probabilities.
        """
        if step == 0 and row.any() and not is_carried:
            self._begin(expanded.reopening(row), row, time)
        elif step == 0 or not self.times:
            self._begin(expanded.filter_from(filtered), np.zeros_like(row), time)
        else:
            self.evidence += row.tobytes()
            self.times += np.float64(time).tobytes()
        return self._smooth_oldest(expanded) if len(self.times) > 8 * lag else None

    def fits(self, expanded: ExpandedTransitions, lag: int) -> bool:
        """Whether a stored one can go on. Raises if its beliefs are damaged."""
        states = len(expanded.initial)
        if self.belief is None or len(self.evidence) != states * len(self.times):
            return False
        self.belief.check(states)
        return len(self.times) <= 8 * lag

    def _begin(self, filter: Floats, row: Floats, time: float) -> None:
        self.belief, self.evidence = Belief.of(filter, len(row)), row.tobytes()
        self.times = np.float64(time).tobytes()

    def _smooth_oldest(self, expanded: ExpandedTransitions) -> Floats | None:
        times = np.frombuffer(self.times, "<f8")
        assert self.belief is not None
        filter = self.belief.filter(expanded)
        evidence = np.frombuffer(self.evidence, "<f8").reshape(len(times), -1).copy()
        window = replace(of_evidence(expanded, evidence, times), opening=filter)
        expected = expectations(window, count=False)
        if expected.log_likelihood == -np.inf:  # we began from beliefs that a reload had rounded
            self.times = b""
            return None

        packed, stretch = window.stretch(0, 2)
        forward(packed, filter, stretch, 0, 2, 0, 1, NO_TABLE, NO_TABLE, NO_TABLE)
        evidence[1] = 0
        self.belief, self.evidence = Belief.of(filter, evidence.shape[1]), evidence[1:].tobytes()
        self.times = self.times[8:]
        return expanded.show(expected.smoothed[0])
