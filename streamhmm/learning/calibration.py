"""Setting the anomaly threshold so that a stream that fits seldom raises the alarm."""

import math
from collections.abc import Sequence

import numpy as np

from streamhmm.arrays import Floats, Indices
from streamhmm.learning.dataset import Dataset
from streamhmm.learning.em import Trainer, infer
from streamhmm.learning.scoring import run_filter
from streamhmm.learning.selection import FOLDS
from streamhmm.model.anomaly import AnomalyAlarm
from streamhmm.model.model import Model

FALSE_ALARM_RATE = 0.001
LEAST_FALSE_ALARM_RATE = 1e-5

_ALARMED_STEPS = 200  # that a simulation should be long enough to show
_MOST_CELLS = 10_000_000  # steps times states
_HELD_OUT_STEPS = 100_000
_HALVINGS = 9
_LEAST_MARGIN = 0.1
_DRIFTING = 1.5  # how much further the real score strays than the simulated one
_LEAST_LOOKS = 5.0  # independent ones, that real readings are taken to give at the score


def calibrated(
    model: Model, trainer: Trainer, data: Dataset, rate: float, random: np.random.Generator
) -> tuple[AnomalyAlarm, bool]:
    """The alarm is on for at most `rate` of held-out steps, and of steps that the model makes up.

    Real readings show how the model is wrong, but may be too few to show a rare event. The flag
    says that they are, and that they also drift, so that made-up steps cannot stand in for them.
    """
    hidden = len(model.expanded.initial)
    steps = min(max(10_000, round(_ALARMED_STEPS / rate)), _MOST_CELLS // max(4, hidden))
    simulated = _surprises(*_simulation(model, data, steps, random))
    held_out = _held_out(model, trainer, data.sample(_HELD_OUT_STEPS))
    samples = [sample for sample in (held_out, simulated) if len(sample)]

    # A wild reading must not move the level at which every stream starts.
    usual = float(np.minimum(samples[0], np.quantile(samples[0], 0.99, method="lower")).mean())
    rule = AnomalyAlarm(threshold=0, usual=round(usual, 3), false_alarm_rate=rate)
    if model.anomaly:
        rule = AnomalyAlarm(**rule.model_dump() | {"window": model.anomaly.window})

    margin = _margin(rule, samples, rate)
    looks = max(_LEAST_LOOKS, len(samples[0]) / (2 * _memory(rule, samples[0], margin)))
    seen = _margin(rule, samples[:1], 1 / looks)
    is_telling = len(samples[0]) >= _LEAST_LOOKS * rule.window and looks < 1 / rate
    drifts = is_telling and seen > _DRIFTING * _margin(rule, samples[-1:], 1 / looks)
    if drifts:
        # Surprise grows as the square of a normal drift, so its tail is exponential.
        margin = max(margin, seen * math.log(1 / rate) / math.log(looks))
    return _with_margin(rule, margin), drifts


def _with_margin(rule: AnomalyAlarm, margin: float) -> AnomalyAlarm:
    return AnomalyAlarm(**rule.model_dump() | {"threshold": round(rule.usual + margin, 3)})


def _margin(rule: AnomalyAlarm, samples: Sequence[Floats], rate: float) -> float:
    """The least, over the usual score, that keeps the alarm within `rate` in each sample."""

    def suffices(margin: float) -> bool:
        return all(_with_margin(rule, margin).alarms(each).mean() <= rate for each in samples)

    low = high = _LEAST_MARGIN
    while high < 1e200 and not suffices(high):
        low, high = high, high * max(4.0, high)
    for _ in range(_HALVINGS):
        middle = math.sqrt(low) * math.sqrt(high)
        low, high = (low, middle) if suffices(middle) else (middle, high)
    return high


def _memory(rule: AnomalyAlarm, surprises: Floats, margin: float) -> int:
    """The steps that it takes the score's autocorrelation to fall to 1/e."""
    scores = _with_margin(rule, margin).scores(surprises)
    power = np.abs(np.fft.rfft((scores - scores.mean()) / margin, 2 * len(scores))) ** 2
    covariances = np.fft.irfft(power)
    return max(1, int(np.argmax(covariances <= covariances[0] / math.e)))


def _held_out(model: Model, trainer: Trainer, data: Dataset) -> Floats:
    parts = [np.empty(0)]
    for kept, held in data.folds(FOLDS):
        if infer(model, kept).log_likelihood > -math.inf:
            parts.append(_surprises(trainer.train(model, kept, 3).model, held))
    return np.concatenate(parts)


def _simulation(
    model: Model, data: Dataset, steps: int, random: np.random.Generator
) -> tuple[Model, Dataset]:
    if data.times is not None and model.continuous:
        gaps = data.times[data.follows] - data.times[data.follows - 1]
        model = model.at_interval(float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0)
    path = model.sample(steps, random).states
    return model, Dataset(model.inputs, simulated_values(model, path, random))


def simulated_values(model: Model, path: Indices, random: np.random.Generator) -> Floats:
    """Encoded readings along a path of states."""
    columns = [column for each in model.emissions.values() for column in each.sample(path, random)]
    for place, input in enumerate(model.inputs.values()):
        if input.symbols is not None:
            words, which = np.unique(columns[place], return_inverse=True)
            columns[place] = np.array([input.encode(word) for word in words.tolist()])[which]
    return np.column_stack(columns).astype(np.float64)


def _surprises(model: Model, data: Dataset) -> Floats:
    """Of the steps that the anomaly score counts."""
    filtered = run_filter(model, data)
    return filtered.surprise[~np.isnan(data.values).all(axis=1) & ~filtered.impossible]
