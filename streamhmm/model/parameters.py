"""Reading a model's numbers, given as lists in order or as tables keyed by name."""

from collections.abc import Callable, Collection, Mapping, Sequence
from numbers import Real
from typing import Annotated, Any

import numpy as np
from pydantic import WithJsonSchema

from streamhmm.arrays import Floats
from streamhmm.errors import InputError, quoted, suggestion
from streamhmm.schema import located

# Checked by the functions below, which know the names and so can word their errors.
Listed = Annotated[Any, WithJsonSchema({"type": ["array", "object"]})]

_FLOAT32_ROUNDING = 1e-6
_LEAST_SCALE = 1e-150  # whose reciprocal can still be squared
_MOST_ROUNDING = 0.05


def in_order(given: Any, names: Sequence[str], absent: object = None) -> Any:
    """One entry for each name. A table may leave a name out only if there is an `absent` value."""
    if hasattr(given, "iloc") and set(given.index) == set(names):  # pandas, labelled by name
        given = given.to_dict("index") if given.ndim == 2 else given.to_dict()
    elif hasattr(given, "__array__"):
        given = np.asarray(given) if np.ndim(given) else np.asarray(given).item()
    if isinstance(given, Mapping):
        given, known = {str(name): entry for name, entry in given.items()}, set(names)
        for name in given:
            if name not in known:
                raise InputError(f"unknown name {quoted(name)}; {suggestion(name, names)}")
        if absent is None and len(given) < len(names):
            raise InputError(f"has no entry for {next(n for n in names if n not in given)!r}")
        return [given.get(name, absent) for name in names]
    if isinstance(given, str) or not isinstance(given, Collection):
        raise InputError(f"should be a list or a table, not {quoted(given)}")
    if len(given) != len(names):
        shown = ", ".join(names[:6]) + (", ..." if len(names) > 6 else "")
        raise InputError(f"needs {len(names)} entries ({shown}) but has {len(given)}")
    return given


def each_of(given: Any, names: Sequence[str], read: Callable[[Any], Floats]) -> Floats:
    """`read` of each name's entry, with that name in front of any mistake."""
    entries = []
    for name, entry in zip(names, in_order(given, names), strict=True):
        with located(name):
            entries.append(read(entry))
    return np.array(entries)


def numbers(given: Any, names: Sequence[str], absent: float | None = None) -> Floats:
    entries = in_order(given, names, absent)
    if not (isinstance(entries, np.ndarray) and entries.ndim == 1 and entries.dtype.kind in "fiu"):
        for name, entry in zip(names, entries, strict=True):
            if type(entry) is not float and (
                isinstance(entry, bool) or not isinstance(entry, Real)
            ):
                raise InputError(f"{name}: {quoted(entry)} is not a number")
    try:
        values = np.array(entries, np.float64)
    except OverflowError:
        raise InputError("holds a number that is too large") from None
    require(np.isfinite(values), values, names, "finite")
    return values


def whole_number(given: Any, name: str, least: int) -> int:
    """An argument that counts something. It may be written as 1e4."""
    is_number = isinstance(given, Real)
    if not (is_number and least <= given < np.inf and given % 1 == 0):
        raise InputError(f"{name} should be a whole number, {least} or more, not {quoted(given)}")
    return int(given)


def require(holds: Any, values: Floats, names: Sequence[str], what: str) -> None:
    if not holds.all():
        wrong = int(np.argmin(holds))
        raise InputError(f"{names[wrong]}: {values[wrong]:g} should be {what}")


def positive(given: Any, names: Sequence[str]) -> Floats:
    values = numbers(given, names)
    require(values > 0, values, names, "above 0")
    require(values >= _LEAST_SCALE, values, names, f"at least {_LEAST_SCALE:g}")
    return values


def distribution(given: Any, names: Sequence[str]) -> Floats:
    """Probabilities that sum to 1, or miss it only by the rounding of their digits."""
    values = numbers(given, names, absent=0.0)
    require(values >= 0, values, names, "a probability, from 0 to 1")
    total = float(values.sum())
    miss = abs(total - 1)
    if miss > _FLOAT32_ROUNDING and miss >= _rounding(values) - 1e-12:
        raise InputError(f"sums to {total:.10g}, not 1")
    return values if miss < 1e-12 else values / total


def _rounding(values: Floats) -> float:
    """Half a unit of each entry's last digit. One digit, as in 0.4, is meant exactly."""
    digits = [len(np.format_float_positional(value).partition(".")[2]) for value in values if value]
    finest = max([2, *digits])
    return min(_MOST_ROUNDING, sum(0.5 / 10.0 ** min(n if n > 1 else finest, 99) for n in digits))


def distributions(given: Any, rows: Sequence[str], columns: Sequence[str]) -> Floats:
    """A distribution over `columns` for each of `rows`."""
    return each_of(given, rows, lambda row: distribution(row, columns))


def distinct(names: Sequence[str]) -> tuple[str, ...]:
    seen = set()
    for name in names:
        if name in seen:
            raise InputError(f"{quoted(name)} is listed twice")
        seen.add(name)
    return tuple(names)


def by_name(names: Sequence[str], entries: Any) -> dict[str, Any]:
    """The inverse of `in_order`, with plain numbers, for a file that people read."""
    plain = entries.tolist() if isinstance(entries, np.ndarray) else entries
    return dict(zip(names, plain, strict=True))
