"""Making a fitted model easy to read: states in a steady order, and only the digits that count."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from streamhmm.arrays import Floats
from streamhmm.errors import InputError
from streamhmm.learning.dataset import Dataset
from streamhmm.learning.em import log_likelihood
from streamhmm.model.model import Model

_AS_WRITTEN = frozenset({"bins", "symbols"})
_DISTRIBUTIONS = frozenset({"initial", "transitions", "probabilities", "weights", "priors"})
_NEGLIGIBLE = 0.002  # of log-likelihood
_NEGLIGIBLE_A_STEP = 1e-6


def in_rising_order(model: Model, data: Dataset, weights: Floats, names: Sequence[str]) -> Model:
    """Renamed, with the states sorted by the mean of the first input that tells them apart."""
    present = ~np.isnan(data.values)
    totals = weights.T @ present
    means = weights.T @ np.where(present, data.values, 0) / np.maximum(totals, 1e-300)
    overall = np.nanmean(data.values, axis=0)
    differs = (totals * (means - overall) ** 2).sum(axis=0) / totals.sum(axis=0)
    telling = differs > 0.01 * np.nanvar(data.values, axis=0) + 1e-20 * overall**2
    order = np.lexsort([*means.T[::-1], *means.T[telling][::-1]])
    moved = Model.from_table(model.to_table() | {"states": [model.states[at] for at in order]})
    return moved.replace(states=names)


def shortened(model: Model, data: Dataset) -> Model:
    """With the fewest digits that leave the likelihood as it is."""
    exact = log_likelihood(model, data)
    allowed = _NEGLIGIBLE + _NEGLIGIBLE_A_STEP * len(data)
    for digits in (4, 6, 8, 11):
        with suppress(InputError):  # a covariance may round to a singular one
            short = Model.from_table(_rounded(model.to_table(), digits))
            if abs(log_likelihood(short, data) - exact) < allowed:
                return short
    return model


def _rounded(table: dict[str, Any], digits: int) -> dict[str, Any]:
    result = dict(table)
    for key, value in table.items():
        if key == "emissions":
            result[key] = {name: _rounded(each, digits) for name, each in value.items()}
        elif key not in _AS_WRITTEN:
            result[key] = _numbers(value, digits, key)
    return result


def _numbers(value: Any, digits: int, key: str) -> Any:
    if isinstance(value, dict):
        return dict(zip(value, _numbers(list(value.values()), digits, key), strict=True))
    if isinstance(value, list):
        entries = [_numbers(entry, digits, key) for entry in value]
        if key in _DISTRIBUTIONS and entries and isinstance(entries[0], float):
            largest = entries.index(max(entries))
            entries[largest] = round(1 - (sum(entries) - entries[largest]), 13)
        return entries
    if not isinstance(value, float):
        return value
    if key == "probability" and value > 0.5:  # what counts is the chance of the other outcome
        return round(1 - _numbers(1 - value, digits, key), 15)
    return float(f"{value:.{digits}g}")
