"""Stepwise EM on live streams, which proposes a model and never touches the running one."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamhmm.arrays import Floats
from streamhmm.learning.calibration import simulated_values
from streamhmm.learning.dataset import Dataset
from streamhmm.learning.em import Posterior, Statistics, Trainer, infer, prior_of
from streamhmm.learning.finishing import shortened
from streamhmm.learning.scoring import run_filter
from streamhmm.limits import MAX_MAGNITUDE
from streamhmm.model.emissions.base import ratio, within_limits
from streamhmm.model.model import Model

MAX_WAITING_STEPS = 100_000
MAX_STREAMS = 1000  # followed at a time, so that each gives a stretch that shows its transitions
LEAST_STEPS = 100  # in a piece of work

_LEAST_STRETCH = 20
_MOST_CELLS = 4_000_000  # steps times states
_HALF_LIFE = 100_000  # steps
_HELD_OUT = 0.25
_ITERATIONS = 5

# The running model counts as this many steps of each state, so one that is not seen stays put.
_ANCHOR_STEPS, _ANCHOR_DRAWS = 10, 200


class Candidate(NamedTuple):
    """Both log-likelihoods are means over the same `steps`, which neither has learned from."""

    model: Model
    log_likelihood: float
    running_log_likelihood: float
    steps: int


@dataclass
class RecentSteps:
    """Consecutive steps of one stream, as bytes, which cost nothing for each run that is added."""

    values: bytearray = field(default_factory=bytearray)
    times: bytearray = field(default_factory=bytearray)

    def __len__(self) -> int:
        return len(self.times) // 8


class OnlineLearner:
    """`add` and `take` belong to one thread. `learn` may run in another, one call at a time."""

    def __init__(self, model: Model) -> None:
        self.running = model
        self._limit = min(MAX_WAITING_STEPS, _MOST_CELLS // len(model.expanded.initial))
        self._open: dict[str, RecentSteps] = {}
        self._closed: list[RecentSteps] = []
        self._waiting = 0
        self._learner: _Stepwise | None = None

    def add(self, stream: str, values: Floats, times: Floats, first: bool) -> None:
        """A run of one stream's encoded steps. Past the limits, steps are passed over."""
        room, stretch = self._limit - self._waiting, self._open.get(stream)
        if room <= 0:
            return
        if stretch is None or first:
            if stretch is not None:
                self._closed.append(stretch)
            elif len(self._open) >= MAX_STREAMS:
                return
            stretch = self._open[stream] = RecentSteps()
        if len(times) > room:
            values, times = values[:room], times[:room]
        stretch.values += values.tobytes()
        stretch.times += times.tobytes()
        self._waiting += len(times)

    def take(self) -> list[RecentSteps]:
        """What is ready to `learn` from. Short stretches stay, to grow."""
        # Once steps were passed over, no stretch can go on, and other streams get their turn.
        is_full = self._waiting >= self._limit or len(self._open) >= MAX_STREAMS
        ready = [
            name for name, each in self._open.items() if is_full or len(each) >= _LEAST_STRETCH
        ]
        steps = sum(map(len, self._closed)) + sum(len(self._open[name]) for name in ready)
        if steps < LEAST_STEPS:
            return []
        work, self._closed = [*self._closed, *map(self._open.pop, ready)], []
        self._waiting -= steps
        return work

    def learn(self, work: list[RecentSteps]) -> Candidate | None:
        """Learn from most of the work, judge the result on the rest, and then learn from that."""
        if not (work := [stretch for stretch in work if len(stretch)]):
            return None
        self._learner = learner = self._learner or _Stepwise(self.running)
        data = self._dataset(work)
        cut = round(len(data) * (1 - _HELD_OUT))
        earlier, later = data.select(np.arange(cut)), data.select(np.arange(cut, len(data)))
        candidate = shortened(learner.update(earlier), earlier)
        learner.update(later)

        new, old = run_filter(candidate, later), run_filter(self.running, later)
        counted = ~(np.isnan(later.values).all(axis=1) | new.impossible | old.impossible)
        if not (steps := int(counted.sum())):
            return None
        scores = (-float(each.surprise[counted].mean()) for each in (new, old))
        return Candidate(candidate, next(scores), next(scores), steps)

    def _dataset(self, work: list[RecentSteps]) -> Dataset:
        times = np.frombuffer(b"".join(each.times for each in work))
        values = np.frombuffer(b"".join(each.values for each in work)).reshape(len(times), -1)
        starts = np.cumsum([0, *map(len, work[:-1])])
        return Dataset(self.running.inputs, within_limits(values), starts, times=times)


class _Stepwise:
    """Sufficient statistics that fade, on top of some that stand for the running model."""

    def __init__(self, model: Model) -> None:
        size = len(model.states)
        path = np.arange(size).repeat(max(2, min(_ANCHOR_DRAWS, _MOST_CELLS // size**2)))
        values = simulated_values(model, path, np.random.default_rng(0))
        imagined = Dataset(model.inputs, values.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE), midway=True)
        self._model, self._trainer = model, Trainer(prior_of(imagined.columns(), 0.05))
        weights = np.eye(size)[path] * (_ANCHOR_STEPS * size / len(path))
        moves = _ANCHOR_STEPS * model.transition_model.matrix
        if model.transition_model.continuous:  # one stay in each state, and the jump that ends it
            leaving = model.transition_model.matrix.sum(axis=1, keepdims=True)
            moves = ratio(model.transition_model.matrix + np.eye(size), leaving, np.zeros(size))
        posterior = Posterior(0.0, weights, moves)
        self._anchor = self._trainer.gather(model, imagined, posterior)
        self._total: Statistics = self._anchor

    def update(self, data: Dataset) -> Model:
        trainer, kept = self._trainer, 0.5 ** (len(data) / _HALF_LIFE)
        past = self._anchor.plus(self._total.plus(self._anchor, -1), kept)
        for _ in range(_ITERATIONS):
            self._total = past.plus(trainer.gather(self._model, data, infer(self._model, data)))
            self._model = trainer.maximise(self._model, self._total)
        return self._model
