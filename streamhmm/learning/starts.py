"""First guesses at which steps share a state, for data with no labels."""

from collections.abc import Iterator, Sequence
from itertools import cycle, product

import numpy as np

from streamhmm.arrays import Floats, Indices
from streamhmm.learning.dataset import Dataset
from streamhmm.model.column_summary import ColumnSummary

_SYMBOLS_SEEN = 24
_WINDOWS = (1, 9, 41)  # steps averaged: states that overlap in value still differ over time
_CLUSTERING_ROUNDS = 6
_CLUSTERED_STEPS = 4000


def guesses(
    columns: Sequence[ColumnSummary], data: Dataset, states: int, random: np.random.Generator
) -> Iterator[Indices]:
    """Endless clusterings of the steps, by their values and their ranks, plain and averaged."""
    kinds = ["value", "rank", *(["code"] * any(column.may_be_codes for column in columns))]
    views = [_features(columns, data, kind) for kind in kinds]
    windows = [window for window in _WINDOWS if window == 1 or 2 * window * states <= len(data)]
    for window, view in cycle(product(windows, views)):
        yield _clusters(_averaged(view, window), states, random)


def _features(columns: Sequence[ColumnSummary], data: Dataset, kind: str) -> Floats:
    features, ranked = [], kind != "value"
    for column, values in zip(columns, data.values.T, strict=True):
        is_code = (ranked and column.is_few) or (kind == "code" and column.may_be_codes)
        if column.input.symbols is not None or is_code:
            symbols, counts = np.unique(values[~np.isnan(values)], return_counts=True)
            features += [
                values == symbol for symbol in symbols[np.argsort(-counts)][:_SYMBOLS_SEEN]
            ]
        elif ranked:
            ordered = np.sort(values[~np.isnan(values)])
            ranks = ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")
            features.append(np.where(np.isnan(values), 0.5, ranks / (2 * len(ordered) + 1)) * 3)
        else:
            features.append(np.nan_to_num((values - column.centre) / column.spread).clip(-8, 8))
    return np.column_stack([np.zeros(len(data)), *features])


def _averaged(features: Floats, window: int) -> Floats:
    if window == 1:
        return features
    sums = np.pad(features, ((window // 2 + 1, window // 2), (0, 0)), "reflect").cumsum(axis=0)
    means: Floats = (sums[window:] - sums[:-window]) / window
    return means


def _clusters(features: Floats, count: int, random: np.random.Generator) -> Indices:
    """k-means, from centres drawn far from each other."""
    some = features[:: 1 + len(features) // _CLUSTERED_STEPS]
    centres = np.empty((count, some.shape[1]))
    nearest = np.full(len(some), np.inf)
    for index in range(count):
        chances = nearest / nearest.sum() if 0 < nearest.sum() < np.inf else None
        centres[index] = some[random.choice(len(some), p=chances)]
        nearest = np.minimum(nearest, ((some - centres[index]) ** 2).sum(axis=1))
    for _ in range(_CLUSTERING_ROUNDS):
        members = _nearest(some, centres) == np.arange(count)[:, None]
        sizes = members.sum(axis=1, keepdims=True)
        centres = np.where(sizes, members @ some / np.maximum(sizes, 1), centres)
    return _nearest(features, centres)


def _nearest(features: Floats, centres: Floats) -> Indices:
    found: Indices = (features @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
    return found
