"""One input: where it is in a document, the numbers that stand for it, and how it is held."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from streamhmm.errors import InputError, quoted
from streamhmm.formats import ABSENT
from streamhmm.ingest.paths import Many, getter
from streamhmm.limits import MAX_MAGNITUDE
from streamhmm.missing import is_missing
from streamhmm.model.inputs import Input
from streamhmm.settings import InputSettings

Values = list[float | None]  # a step's columns: NaN is missing, None is not mentioned

_NUMBER = Input()


def has_evidence(values: Values) -> bool:
    for value in values:  # noqa: SIM110 (a generator triples its cost)
        if value is not None and value == value:
            return True
    return False


class Field:
    def __init__(self, settings: InputSettings, input: Input, first_column: int) -> None:
        self.settings, self.input = settings, input
        self.columns = slice(first_column, first_column + input.width)
        self.hold, self.aggregate, self.on = (
            settings.hold or 0.0,
            _aggregate(settings, input),
            input.on,
        )
        self.find, self.encode = _finder(settings.field, input.width), _encoder(settings, input)

    def put(self, values: Values, encoded: Any) -> None:
        values[self.columns] = encoded if type(encoded) is list else [encoded]


class _NoObject(NamedTuple):
    """Something plain where an object with the field was expected."""

    found: object


def _finder(path: str | None, width: int) -> Callable[[Any], Any]:
    get = getter(path)

    def value(document: Any) -> Any:
        if path is not None and type(document) is not dict and document is not ABSENT:
            if type(document) is not list:
                return _NoObject(document)
            if not path[0].isdecimal():
                return Many(map(value, document))
        found = get(document)
        if type(found) is list and not (width > 1 and _is_one_vector(found, width)):
            return Many(found)
        return found

    return value


def _is_one_vector(items: list[Any], width: int) -> bool:
    """And not a batch of vectors, any of which may be missing."""
    if any(type(item) in (list, dict) for item in items):
        return False
    return len(items) == width or not all(map(is_missing, items))


def _encoder(settings: InputSettings, input: Input) -> Callable[[Any], Any]:
    path, valid_range, counted = settings.field, settings.valid_range, settings.aggregate == "count"
    encode, place = input.encode, f"{path}: " if path else ""
    low, high = valid_range or (-MAX_MAGNITUDE, MAX_MAGNITUDE)
    takes_any_number = type(input) is Input and not counted

    def encoded(value: Any) -> Any:
        if takes_any_number and type(value) is float and low <= value <= high:
            return value
        try:
            if type(value) is _NoObject:
                if not is_missing(value.found):
                    raise InputError("the payload is not a JSON object")
                value = None
            if counted and value is not ABSENT:
                return math.nan if is_missing(value) else 1.0
            if valid_range and not low <= _NUMBER.encode(value) <= high:
                return math.nan
            if type(value) is dict and input.width == 1:
                raise InputError("is an object, so `field` has to name one of its keys")
            result = encode(value)
            if type(result) is float and abs(result) > MAX_MAGNITUDE:
                raise InputError(f"{quoted(value)} is too large")
            return result
        except InputError as error:
            raise InputError(f"{place}{error}") from None

    return encoded


def _aggregate(given: InputSettings, input: Input) -> str:
    is_number = input.symbols is None and input.width == 1
    if given.valid_range and not is_number:
        raise InputError("valid_range: applies only to numbers")
    suits = {
        "last": True,
        "any": input.on is not None,
        "max": is_number,
        "mean": input.symbols is None and input.on is None,
        "count": is_number and input.on is None,
    }
    if given.aggregate and not suits[given.aggregate]:
        choices = ", ".join(name for name, suitable in suits.items() if suitable)
        raise InputError(f"aggregate: {given.aggregate} does not suit this input; use {choices}")
    return given.aggregate or ("last" if input.on is None else "any")
