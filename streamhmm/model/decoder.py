"""One live stream, for programs that bring their own readings."""

import math
import threading
from copy import copy
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from streamhmm.arrays import Floats
from streamhmm.errors import InputError
from streamhmm.inference.bank import NO_TABLE, NO_TIMES, Piece, Settled
from streamhmm.inference.lag import Lagged
from streamhmm.kernels.forward import STEP
from streamhmm.model.model import Model, Observations
from streamhmm.model.observations import SCALARS, readings_of
from streamhmm.model.parameters import whole_number


class SmoothedStep(NamedTuple):
    step: int
    state: str
    probabilities: Floats


class StepEstimate(msgspec.Struct, eq=False, gc=False):
    step: int
    probabilities: Floats
    log_likelihood: float  # of the episode so far
    surprise: float  # minus this step's share of it
    impossible: bool
    states: tuple[str, ...]
    smoothed: SmoothedStep | None = None

    @property
    def state(self) -> str:
        """The name of the likeliest state."""
        return self.states[self.probabilities.argmax()]


class Decoder:
    """Filters each observation as it comes, and decides the Viterbi path as early as it can.

    Pieces of path wait here until `traceback` or `end` collects them. Threads may share one.
    """

    def __init__(
        self, model: Model, max_window: int = 10_000, smoothing_lag: int | None = None
    ) -> None:
        if max_window != math.inf:
            max_window = whole_number(max_window, "max_window", least=1)
        if smoothing_lag is not None:
            smoothing_lag = whole_number(smoothing_lag, "smoothing_lag", least=1)
        self.model = model
        self._expanded = model.expanded
        self._max_window = max_window
        self._bank = model.bank(max_window)
        self._lock = threading.RLock()  # a window that changed under a kernel would crash it
        self._slots = np.full(self._expanded.rows_at_once, self._bank.open())
        self._waiting: list[Piece] = []
        self._lag = smoothing_lag
        self._lagged = Lagged()
        self._latest = -np.inf
        self.smoothed: SmoothedStep | None = None

        # `update` reuses these, and skips the general route where one number is all there is.
        self._values, self._scores = np.empty((1, model.width)), np.empty((1, 4))
        self._evidence = np.empty((1, len(model.states)))
        self._is_plain = model.width == 1 and not (
            model.continuous or smoothing_lag or self._expanded.shown is not None
        )
        self._observe = next(iter(model.inputs.values())).observe
        self._log_density = next(iter(model.emissions.values())).log_density

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            held = self._waiting.copy(), copy(self._lagged), self._latest, self.smoothed
            state = self._bank.save(0), *held
        return type(self), (self.model, self._max_window, self._lag), state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        trellis, self._waiting, self._lagged, self._latest, self.smoothed = state
        self._bank.close(0)
        self._bank.restore(trellis, keep_times=self.model.continuous)

    def update(self, observation: object, time: float | None = None) -> StepEstimate:
        """Take one step. For several inputs give a mapping, in which one left out is missing."""
        with self._lock:
            if self._is_plain and isinstance(observation, SCALARS):
                self._values[0, 0] = self._observe(observation)
                self._log_density(self._values, self._evidence)
                filtered = np.empty(self._evidence.shape)
                if settled := self._bank.run(
                    self._slots, self._evidence, NO_TIMES, filtered, self._scores
                ):
                    self._keep(settled)
            else:
                readings = readings_of(observation, self.model.inputs)
                columns = {n: [r] for n, r in zip(self.model.inputs, readings, strict=True)}
                filtered = self._take(columns, None if time is None else [time], self._scores)
            log_likelihood, surprise, impossible, step = self._scores.tolist()[0]
            return StepEstimate(
                int(step),
                filtered[0],
                log_likelihood,
                surprise,
                impossible > 0,
                self.model.states,
                self.smoothed,
            )

    def update_many(self, observations: Observations, times: ArrayLike | None = None) -> Floats:
        """Step for each observation. Return (steps, states) filtered probabilities."""
        with self._lock:
            return self._take(observations, times, NO_TABLE)

    @property
    def log_likelihood(self) -> float:
        """Of the episode so far."""
        with self._lock:
            return self._bank.log_likelihood(0)

    def forecast(self, steps: int = 1) -> Floats:
        """The probabilities of the states, `steps` after the newest."""
        steps = whole_number(steps, "steps", least=0)
        if self.model.continuous:
            raise InputError("a continuous-time model forecasts only `at_interval`")
        with self._lock:
            # Before any step, the first one to come takes no transition.
            ahead = steps if self._bank.next_step(0) else max(0, steps - 1)
            return self._expanded.forecast(self._bank.filtered(0), ahead)

    def traceback(self) -> list[Piece]:
        """The pieces decided since the last call."""
        with self._lock:
            merged = self._bank.traceback(0)
            return self._collect() + ([merged] if len(merged.states) else [])

    def provisional(self) -> Piece:
        """The best guess for the steps that are not decided."""
        with self._lock:
            return self._bank.provisional(0)

    def end(self) -> list[Piece]:
        """The rest of the path. The next observation starts a new episode."""
        with self._lock:
            self._latest, self.smoothed = -np.inf, None
            return [*self._collect(), self._bank.end(0)]

    def _take(self, observations: Observations, times: ArrayLike | None, scores: Floats) -> Floats:
        sequence = self.model.sequence(observations, times)
        seconds = NO_TIMES if sequence.times is None else sequence.times
        if len(seconds):
            if seconds[0] < self._latest:
                raise InputError(f"time goes backwards, from {self._latest} to {seconds[0]}")
            self._latest = seconds[-1]
        filtered = np.empty((sequence.steps, len(self._expanded.initial)))
        for start, stop in sequence.stretches():
            evidence, rows = sequence.evidence(start, stop), slice(start, stop)
            if self._lag and scores is not self._scores:
                scores = np.empty((len(evidence), 4))
            self._keep(self._bank.run(self._slots, evidence, seconds[rows], filtered[rows], scores))
            if self._lag:
                self._smooth(self._lag, evidence, filtered[rows], seconds[rows], scores[:, STEP])
        return self._expanded.show(filtered)

    def _smooth(
        self, back: int, evidence: Floats, filtered: Floats, times: Floats, steps: Floats
    ) -> None:
        for row, step in enumerate(steps.astype(int).tolist()):
            time = times[row] if len(times) else 0.0
            past = self._lagged.follow(
                self._expanded, back, step, evidence[row], filtered[row], time
            )
            if past is None:
                self.smoothed = None
            else:
                self.smoothed = SmoothedStep(step - back, self.model.states[past.argmax()], past)

    def _keep(self, settled: list[Settled]) -> None:
        for _, _, piece, _ in settled:
            states = piece.states
            if len(states) > 1 and states[0] == states[-1] and states.min() == states.max():
                # A stream at rest takes no memory, however long its pieces wait.
                piece = piece._replace(states=np.broadcast_to(states[0], len(states)))
            self._waiting.append(piece)

    def _collect(self) -> list[Piece]:
        waiting, self._waiting = self._waiting, []
        return waiting
