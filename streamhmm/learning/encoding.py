"""From a program's arrays and data frames to a `Dataset`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamhmm.arrays import Floats, Indices
from streamhmm.errors import InputError, quoted, suggestion
from streamhmm.learning.dataset import UNLABELLED, Dataset
from streamhmm.model.from_hmmlearn import input_names
from streamhmm.model.inputs import Input, Symbol, SymbolInput, folded
from streamhmm.model.model import Model, Observations
from streamhmm.schema import located

MAX_SYMBOLS = 1024
MAX_LABELS = 256

# Among labels and symbols this is a word like any other, as in "none", "light", "heavy".
NOT_MISSING = ("none",)

_NUMBER = Input()


def as_dataset(
    observations: Observations,
    model: Model | None,
    labels: ArrayLike | None,
    lengths: Sequence[int] | None,
    times: ArrayLike | None,
    symbols: Mapping[str, Sequence[Symbol]],
) -> Dataset:
    """Encoded for `model`, or else with inputs that suit the observations."""
    if model is None:
        inputs, values = _encode_new(observations, symbols)
    else:
        inputs, values = model.inputs, model.encode(observations)
    ends = np.cumsum([len(values)] if lengths is None else lengths, dtype=np.intp)
    if not len(values):
        raise InputError("there are no observations")
    if not len(ends) or ends[-1] != len(values) or (np.diff(ends, prepend=0) < 1).any():
        raise InputError(f"lengths: should each be 1 or more, and add up to {len(values)}")
    starts = np.append(0, ends[:-1])

    seconds = None
    if model is not None and model.continuous:
        parts = [None] * len(ends) if times is None else np.split(np.asarray(times), starts[1:])
        sizes = (ends - starts).tolist()
        seconds = np.concatenate([model.seconds(*each) for each in zip(parts, sizes, strict=True)])
    if labels is None:
        return Dataset(inputs, values, starts, times=seconds)
    with located("labels"):
        states, codes = code_words(_cells(labels), MAX_LABELS, model.states if model else ())
        if len(codes) != len(values):
            raise InputError(f"has {len(codes)} entries for {len(values)} observations")
    return Dataset(inputs, values, starts, states, codes, seconds)


def _encode_new(
    observations: Observations, symbols: Mapping[str, Sequence[Symbol]]
) -> tuple[dict[str, Input], Floats]:
    if isinstance(observations, Mapping) or hasattr(observations, "columns"):
        names = observations if isinstance(observations, Mapping) else observations.columns
        columns = {str(name): observations[name] for name in names}
    else:
        table = _cells(observations)
        if table.ndim not in (1, 2):
            raise InputError("observations should be (steps,) or (steps, inputs)")
        features = table.T if table.ndim == 2 else [table]
        columns = dict(zip(input_names(len(features)), features, strict=True))
    for name in symbols.keys() - columns.keys():
        raise InputError(f"symbols: there is no input {quoted(name)}")

    inputs, encoded = {}, []
    for name, column in columns.items():
        with located(name):
            cells = _cells(column)
            if cells.ndim != 1:
                raise InputError("should have one reading for each step")
            words = [] if cells.dtype.kind in "fiu" else list(dict.fromkeys(cells.tolist()))
            inputs[name] = SymbolInput(symbols[name]) if name in symbols else input_for(words)
            encoded.append(inputs[name].encode_many(cells))
    if len({len(column) for column in encoded}) != 1:
        raise InputError("needs one or more inputs, all equally long")
    return inputs, np.column_stack(encoded).astype(np.float64)


def input_for(readings: Sequence[object]) -> Input:
    """Symbols if most of these distinct readings are words, and otherwise a number."""
    numbers = [_number(reading) for reading in readings]
    # "on" and "yes" read as numbers, but beside "idle" or "maybe" they are words too.
    figures = sum(
        number is not None and not math.isnan(number) and not str(reading).strip().isalpha()
        for reading, number in zip(readings, numbers, strict=True)
    )
    if 2 * numbers.count(None) <= figures:
        return Input()
    return SymbolInput(code_words(np.array(readings, object), MAX_SYMBOLS)[0])


def code_words(cells: Any, most: int, words: Sequence[str] = ()) -> tuple[tuple[str, ...], Indices]:
    """The distinct words, sorted, and each cell's index among them.

    Letter case, outer spaces and the spelling of a number make no difference; the commonest
    spelling is kept. A word that means "missing" is UNLABELLED, unless it is one of `words`.
    """
    if cells.ndim != 1:
        raise InputError("should have one entry for each step")
    if cells.dtype.kind in "fiu":
        distinct, which = np.unique(cells, return_inverse=True)
        spellings = distinct.tolist()
    else:
        seen: dict[str, int] = {}
        which = np.array(
            [
                seen.setdefault("" if cell is None else str(cell), len(seen))
                for cell in cells.tolist()
            ],
            np.intp,
        )
        spellings = list(seen)
    keys = [_key(spelling, words) for spelling in spellings]
    names: dict[tuple[float, str], str] = {}
    for at in np.argsort(-np.bincount(which), kind="stable").tolist():
        if (key := keys[at]) is not None:
            names.setdefault(key, str(spellings[at]).strip() if key[1] else f"{key[0]:.15g}")
    if len(names) > most:
        raise InputError(f"has {len(names)} different values, and the limit is {most}")
    index = {key: place for place, key in enumerate(sorted(names))}
    codes = np.array([UNLABELLED if key is None else index[key] for key in keys], np.intp)
    return tuple(names[key] for key in index), codes[which]


def _key(spelling: object, words: Sequence[str]) -> tuple[float, str] | None:
    """Sorts numbers by size, and then words by the alphabet."""
    text = str(spelling).strip()
    number = _number(text)
    means_missing = text in ("", "<NA>") or number != number
    if means_missing and text.casefold() not in NOT_MISSING and text not in words:
        return None
    if number is None or text.isalpha():
        return math.inf, folded(text)
    return number, ""


def _number(reading: object) -> float | None:
    try:
        return float(_NUMBER.encode(reading))
    except InputError:
        return None


def _cells(column: Any) -> Any:
    """An array, in which a list's None does not turn its numbers into text."""
    if not isinstance(column, list | tuple):
        return np.asarray(column)
    is_plain = all(type(cell) in (int, float) for cell in column)
    return np.array(column, np.float64 if is_plain else object)


def states_of_labels(labels: Sequence[str], states: Sequence[str]) -> Indices:
    """The state that each label names, or counts to from 0; then UNLABELLED, as the last entry."""
    known, codes = SymbolInput(states), []
    for label in labels:
        try:
            code = known.encode(label)
        except InputError:
            code = math.nan
        if math.isnan(code):
            raise InputError(f"label {quoted(label)} names no state; {suggestion(label, states)}")
        codes.append(code)
    return np.array([*codes, UNLABELLED], np.intp)
