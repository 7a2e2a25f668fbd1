"""The shapes in which a program may hand over observations, sorted by input."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from streamhmm.errors import InputError, quoted, suggestion
from streamhmm.model.inputs import Input, ScoresInput
from streamhmm.schema import located

SCALARS = (str, float, int, np.integer, np.floating, type(None))


def columns_of(observations: Any, inputs: Mapping[str, Input]) -> list[Any]:
    """A list or an array for each input."""
    if type(observations) is np.ndarray and len(inputs) == 1 and not observations.dtype.names:
        return [observations]
    if (names := _column_names(observations)) is not None:
        if len(names) == len(inputs) == 1:
            return [_steps(observations[names[0]])]
        if all(name in names for name in inputs):
            return [_steps(observations[name]) for name in inputs]
        if not (classes := _classes(inputs)):
            absent = next(name for name in inputs if name not in names)
            raise InputError(f"no column {absent!r}; {suggestion(absent, map(str, names))}")
        if all(name in names for name in classes):
            return [list(zip(*(_steps(observations[name]) for name in classes), strict=True))]
    if isinstance(observations, str) and _spelled_in_letters(inputs):
        return [list(observations)]
    steps = _steps(observations)
    if isinstance(steps, list):
        first = next((step for step in steps if step is not None), None)
        if not isinstance(first, SCALARS) or (first is None and len(inputs) > 1):
            return _columns_of_rows(steps, inputs)
    if len(inputs) == 1:
        return [steps]
    if isinstance(steps, list) or steps.shape[1:] != (len(inputs),):
        raise InputError(f"needs a column for each of {', '.join(inputs)}")
    return list(steps.T)


def readings_of(observation: Any, inputs: Mapping[str, Input]) -> list[Any]:
    """One step's reading for each input."""
    if (fields := _fields(observation)) is not None:
        if all(name in fields for name in inputs):
            return [fields[name] for name in inputs]
        if _classes(inputs):
            return [fields]
        for name in fields.keys() - inputs.keys():
            raise InputError(f"unknown input {quoted(name)}; {suggestion(str(name), inputs)}")
        return [fields.get(name) for name in inputs]
    if hasattr(observation, "tolist"):
        observation = observation.tolist()
    is_row = isinstance(observation, list | tuple) and not _classes(inputs)
    if is_row and len(observation) == len(inputs):
        return list(observation)
    if len(inputs) == 1 or observation is None:
        return [observation] * len(inputs)
    raise InputError(f"needs a reading for each of {', '.join(inputs)}")


def _columns_of_rows(rows: list[Any], inputs: Mapping[str, Input]) -> list[Any]:
    table: list[list[Any]] = []
    for row in rows:
        with located(f"step {len(table)}"):
            table.append(readings_of(row, inputs))
    return [[row[column] for row in table] for column in range(len(inputs))]


def _steps(given: Any) -> Any:
    """As a list or an array."""
    if isinstance(given, list):
        return given
    if isinstance(given, np.ma.MaskedArray):
        return np.atleast_1d(given).tolist()  # with None where masked
    if hasattr(given, "__array__"):
        return np.asarray(given)
    if isinstance(given, str | bytes | Set | Mapping) or not isinstance(given, Iterable):
        raise InputError(f"observations should be a list or an array, not {quoted(given)}")
    return list(given)


def _column_names(table: Any) -> list[Any] | None:
    if isinstance(table, Mapping):
        return list(table)
    if isinstance(table, np.ndarray):
        return list(table.dtype.names) if table.dtype.names else None
    return list(table.columns) if hasattr(table, "columns") else None


def _fields(row: Any) -> Mapping[Any, Any] | None:
    """A row's readings by name, if it names them: their order then says nothing."""
    if isinstance(row, Mapping):
        return row
    if isinstance(row, np.void) and row.dtype.names:
        return {name: row[name] for name in row.dtype.names}
    if hasattr(row, "_fields"):  # a named tuple
        return dict(zip(row._fields, row, strict=True))
    if hasattr(row, "iloc") and any(isinstance(label, str) for label in row.index):  # pandas
        return dict(row)
    return None


def _classes(inputs: Mapping[str, Input]) -> tuple[str, ...]:
    """The states that a lone classifier scores. A whole row is then one reading."""
    first, *others = inputs.values()
    return first.names if isinstance(first, ScoresInput) and not others else ()


def _spelled_in_letters(inputs: Mapping[str, Input]) -> bool:
    """Whether a text such as "GATTACA" is a sequence of symbols."""
    first, *others = inputs.values()
    return not others and {len(symbol) for symbol in first.symbols or ()} == {1}
