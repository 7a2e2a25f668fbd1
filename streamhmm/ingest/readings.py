"""From one topic's payloads to readings."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from streamhmm.errors import InputError, quoted
from streamhmm.formats.documents import ABSENT, Many, getter, parse
from streamhmm.limits import MAX_MAGNITUDE
from streamhmm.missing import is_missing
from streamhmm.model.inputs import BinaryInput, Input
from streamhmm.protocol.topics import as_level

MAX_BATCH = 100_000

Values = list[float | None]  # a model's columns: NaN is missing, None is not mentioned

_NUMBER, _SWITCH = Input(), BinaryInput()
_AVAILABILITY = {"online": True, "available": True, "offline": False, "unavailable": False}


class Reading(msgspec.Struct, gc=False):
    values: Values
    time: Any = None  # as written
    id: int | None = None
    stream: str | None = None
    shares_id: bool = False  # with the reading before, because the id is the whole message's


class Field(NamedTuple):
    """Where one input is in a payload, and in the model's columns."""

    path: str | None
    input: Input
    column: int
    valid_range: tuple[float, float] | None = None
    where: Mapping[str, object] = {}
    counted: bool = False  # only the number of readings matters


class Reader:
    """Reads the inputs that share a topic."""

    def __init__(
        self,
        fields: Sequence[Field],
        width: int,
        time_field: str | None = None,
        id_field: str | None = None,
        stream_fields: Sequence[str] = (),
    ) -> None:
        self._fields, self._width = fields, width
        self._values = [_value_getter(field) for field in fields]
        self._encoders = [_encoder(field) for field in fields]
        self._time, self._id = (getter(path) if path else None for path in (time_field, id_field))
        self._stream_fields = stream_fields
        self._streams = [getter(path) for path in stream_fields]
        self._conditions = [
            (index, getter(path), _spelled(wanted))
            for index, field in enumerate(fields)
            for path, wanted in field.where.items()
        ]
        self.is_bare = width == 1 and not (
            time_field or id_field or stream_fields or fields[0].where
        )

    def bare(self, payload: bytes) -> list[float] | None:
        """A short cut where `is_bare`: each reading's value, or None if `read` has to look."""
        try:
            found = self._values[0](parse(payload))
            if type(found) is not Many:
                return [self._encoders[0](found)]
            return list(map(self._encoders[0], found)) if len(found) <= MAX_BATCH else None
        except InputError:
            return None

    def read(self, payload: bytes) -> Iterator[Reading | InputError]:
        """Each reading in order, or what is wrong with it. Raises if the whole payload is bad."""
        if (document := parse(payload)) is ABSENT:
            return
        found = [get(document) for get in self._values]
        time, counter = (get(document) if get else ABSENT for get in (self._time, self._id))
        tested = [get(document) for _, get, _ in self._conditions]
        columns = [*found, *tested, *(get(document) for get in self._streams), time, counter]
        if type(time) is list:
            columns[-2] = Many(time)
        if type(counter) is list:
            columns[-1] = counter = Many(counter)

        shares_id = False
        for cells in _rows(columns):
            try:
                if reading := self._reading(cells):
                    reading.shares_id, shares_id = shares_id, type(counter) is not Many
                    yield reading
            except InputError as error:
                yield error

    def _reading(self, cells: list[Any]) -> Reading | None:
        found = cells[: len(self._fields)]
        *rest, time, counter = cells[len(found) :]
        for (index, _, wanted), value in zip(self._conditions, rest, strict=False):
            if value is ABSENT or _spelled(value) != wanted:
                found[index] = ABSENT
        if all(value is ABSENT for value in found):
            return None

        values: Values = [None] * self._width
        for field, encode, value in zip(self._fields, self._encoders, found, strict=True):
            if value is not ABSENT:
                encoded = encode(value)
                cells = encoded if type(encoded) is list else [encoded]
                values[field.column : field.column + len(cells)] = cells
        names = rest[len(self._conditions) :]
        stream = "-".join(map(_name, self._stream_fields, names)) if names else None
        return Reading(values, None if time is ABSENT else time, _counter(counter), stream)


def _rows(columns: list[Any]) -> Iterator[list[Any]]:
    """One row, or one for each reading of a batch, in which a lone value is repeated."""
    lengths = {len(column) for column in columns if type(column) is Many}
    if not lengths:
        yield columns
        return
    if len(lengths) > 1:
        raise InputError(f"the batch's arrays differ in length: {sorted(lengths)}")
    if (length := lengths.pop()) > MAX_BATCH:
        raise InputError(f"the batch is too large: {length} readings, and the limit is {MAX_BATCH}")
    for index in range(length):
        yield [column[index] if type(column) is Many else column for column in columns]


class _NoObject(NamedTuple):
    """Something plain where an object with the field was expected."""

    found: object


def _value_getter(field: Field) -> Callable[[Any], Any]:
    get, width = getter(field.path), field.input.width

    def value(document: Any) -> Any:
        if field.path is not None and type(document) is not dict and document is not ABSENT:
            if type(document) is not list:
                return _NoObject(document)
            if not field.path[0].isdecimal():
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


def _encoder(field: Field) -> Callable[[Any], Any]:
    encode, place = field.input.encode, f"{field.path}: " if field.path else ""
    low, high = field.valid_range or (-MAX_MAGNITUDE, MAX_MAGNITUDE)
    takes_any_number = type(field.input) is Input and not field.counted

    def encoded(value: Any) -> Any:
        if takes_any_number and type(value) is float and low <= value <= high:
            return value
        try:
            if type(value) is _NoObject:
                if not is_missing(value.found):
                    raise InputError("the payload is not a JSON object")
                value = None
            if field.counted and value is not ABSENT:
                return math.nan if is_missing(value) else 1.0
            if field.valid_range and not low <= _NUMBER.encode(value) <= high:
                return math.nan
            if type(value) is dict and field.input.width == 1:
                raise InputError("is an object, so `field` has to name one of its keys")
            result = encode(value)
            if type(result) is float and abs(result) > MAX_MAGNITUDE:
                raise InputError(f"{quoted(value)} is too large")
            return result
        except InputError as error:
            raise InputError(f"{place}{error}") from None

    return encoded


def _spelled(value: object) -> str:
    """Text for a plain value, the same for 7, 7.0 and "7"."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _name(path: str, value: object) -> str:
    if not isinstance(value, str | int | float) or value == "":
        raise InputError(f"{path}: should name the stream, with text or a number")
    return as_level(_spelled(value))


def _counter(value: Any) -> int | None:
    if value is ABSENT or value is None:
        return None
    text = _spelled(value)
    if not (text.isdecimal() and len(text) < 20 and int(text) < 1 << 63):
        raise InputError(f"the id {quoted(value)} is not a whole number from 0 up")
    return int(text)


def is_available(payload: bytes) -> bool | None:
    """What an availability message says, or None if it is empty."""
    said = parse(payload)
    if type(said) is dict:
        said = next((said[key] for key in ("state", "status", "online") if key in said), said)
    if said is ABSENT:
        return None
    word = str(said).strip().lower()
    try:
        return _AVAILABILITY[word] if word in _AVAILABILITY else bool(_SWITCH.encode(said) == 1)
    except InputError:
        raise InputError(f"{quoted(said)} says neither online nor offline") from None
