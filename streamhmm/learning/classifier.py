"""A model for a classifier whose scores come as a column for each state."""

from dataclasses import replace

import numpy as np

from streamhmm.errors import InputError
from streamhmm.learning.dataset import Dataset
from streamhmm.model.model import Model

_FLOOR = 0.001  # scores are often rounded, and a 0 would overrule every other step


def as_scores(data: Dataset) -> tuple[Dataset, Model]:
    """The data as one input, and a model to start from."""
    columns = list(data.inputs)
    states = list(data.states) or [name.removeprefix("p_") for name in columns]
    if len(columns) != len(states) or len(states) < 2:
        raise InputError(f"classifier needs a column of scores for each of {', '.join(states)}")
    named = [
        [n for n in columns if f"_{n}".casefold().endswith(f"_{s}".casefold())] for s in states
    ]
    order = [columns.index(min(names, key=len)) for names in named if names]
    scores = data.values[:, order] if len(set(order)) == len(states) else data.values.copy()
    scores[np.isnan(scores).any(axis=1)] = np.nan
    if ((scores < 0) | (scores > 1 + 1e-6)).any() or np.isnan(scores).all():
        raise InputError("classifier needs probabilities, from 0 to 1")

    # A calibrated classifier's mean score for a state is that state's prior.
    priors = np.nanmean(scores, axis=0) + _FLOOR
    emission = {"family": "classifier", "priors": priors / priors.sum(), "floor": _FLOOR}
    transitions = 0.9 * np.eye(len(states)) + 0.1 / len(states)
    model = Model.from_table(
        {"states": states, "transitions": transitions, "emissions": {"scores": emission}}
    )
    return replace(data, inputs=model.inputs, values=np.ascontiguousarray(scores)), model
