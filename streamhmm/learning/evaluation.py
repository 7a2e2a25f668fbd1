"""How well a model finds labelled states, beside a classifier with no memory."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamhmm.arrays import Floats, Indices
from streamhmm.errors import InputError
from streamhmm.inference.sequence import viterbi
from streamhmm.learning.dataset import UNLABELLED, Dataset
from streamhmm.learning.em import sequences
from streamhmm.learning.encoding import as_dataset, states_of_labels
from streamhmm.learning.scoring import run_filter
from streamhmm.model.emissions.base import log
from streamhmm.model.model import Model, Observations


@dataclass(frozen=True)
class Score:
    accuracy: float
    recall: dict[str, float | None]  # None for a state that no label names
    confusion: dict[str, dict[str, int]]  # steps, by true state and then by the state said
    changes: int
    missed: int  # true changes whose new state was not said while it lasted
    mean_delay: float | None  # steps until the new state was said, over the rest
    mean_delay_seconds: float | None


@dataclass(frozen=True)
class Evaluation:
    steps: int  # with a label; only they are scored
    true_changes: int
    filter: Score  # what the daemon says at once
    path: Score  # what it says in hindsight
    memoryless: Score  # the same emissions, one reading at a time
    matched: dict[str, str] | None  # each state's label, where the labels name no state

    def summary(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        return asdict(self)


def evaluate(
    model: Model,
    observations: Observations,
    labels: ArrayLike,
    *,
    lengths: Sequence[int] | None = None,
    times: ArrayLike | None = None,
) -> Evaluation:
    """Labels name the model's states, or count them from 0. None or NaN is not scored."""
    return evaluate_dataset(model, as_dataset(observations, model, labels, lengths, times, {}))


def evaluate_dataset(model: Model, data: Dataset) -> Evaluation:
    if data.labels is None or not data.states:
        raise InputError("no step has a label")
    filtered, evidence = run_filter(model, data), model.evidence(data.values)
    unlabelled = replace(data, labels=None)
    answers = [
        filtered.states,
        np.concatenate([viterbi(each).states for each in sequences(model, unlabelled)]),
        (evidence + log(filtered.occupancy)).argmax(axis=1),
    ]
    known, matched = np.flatnonzero(data.labels != UNLABELLED), None
    if _are_unnamed(model, data.states):
        names, truth = data.states, data.labels[known]
        together = _pairs(filtered.states[known], truth, len(model.states), len(names))
        label_of = together.argmax(axis=1)
        answers = [label_of[answer] for answer in answers]
        matched = {state: names[label] for state, label in zip(model.states, label_of, strict=True)}
    else:
        names, truth = model.states, states_of_labels(data.states, model.states)[data.labels[known]]

    sequence = data.starts.searchsorted(known, side="right")
    scorer = _Scorer(names, truth, known, np.diff(sequence) == 0, data.times)
    live, path, memoryless = (scorer.score(answer[known]) for answer in answers)
    return Evaluation(len(known), len(scorer.changes(truth)), live, path, memoryless, matched)


def _are_unnamed(model: Model, labels: Sequence[str]) -> bool:
    """Whether the states are only numbered, as a fit without labels leaves them."""
    numbered = [f"s{index}" for index in range(len(model.states))]
    return list(model.states) == numbered and not {label.lower() for label in labels} & {*numbered}


def _pairs(rows: Indices, columns: Indices, height: int, width: int) -> Indices:
    return np.bincount(rows * width + columns, minlength=height * width).reshape(height, width)


@dataclass(frozen=True, eq=False)
class _Scorer:
    """Its arrays run over the labelled steps."""

    names: Sequence[str]
    truth: Indices
    steps: Indices
    joined: Any  # whether each is in the same sequence as the next
    times: Floats | None  # of all steps

    def changes(self, states: Indices) -> Indices:
        return np.flatnonzero((np.diff(states) != 0) & self.joined) + 1

    def score(self, said: Indices) -> Score:
        names, size = self.names, len(self.names)
        confusion = _pairs(self.truth, said, size, size)
        found, totals = confusion.diagonal().tolist(), confusion.sum(axis=1).tolist()

        begins = self.changes(self.truth)
        breaks = np.append(np.flatnonzero((np.diff(self.truth) != 0) | ~self.joined) + 1, len(said))
        right = np.append(np.flatnonzero(said == self.truth), len(said))
        noticed = right[right.searchsorted(begins)]
        in_time = noticed < breaks[breaks.searchsorted(begins, side="right")]
        since, until = self.steps[begins[in_time]], self.steps[noticed[in_time]]
        seconds = None if self.times is None else _mean(self.times[until] - self.times[since])
        return Score(
            accuracy=sum(found) / len(said),
            recall={
                n: hits / total if total else None
                for n, hits, total in zip(names, found, totals, strict=True)
            },
            confusion={
                name: dict(zip(names, row, strict=True))
                for name, row in zip(names, confusion.tolist(), strict=True)
            },
            changes=len(self.changes(said)),
            missed=int(np.count_nonzero(~in_time)),
            mean_delay=_mean(until - since),
            mean_delay_seconds=seconds,
        )


def _mean(values: Floats | Indices) -> float | None:
    return float(values.mean()) if len(values) else None
