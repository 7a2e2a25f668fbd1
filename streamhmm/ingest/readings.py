"""From one topic's payloads to readings."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from streamhmm.errors import InputError, quoted
from streamhmm.formats import ABSENT, parser
from streamhmm.ingest.fields import Field, Values
from streamhmm.ingest.paths import Many, getter
from streamhmm.ingest.routes import Source
from streamhmm.protocol.messages import MAX_PAYLOAD_BYTES
from streamhmm.protocol.topics import as_level

MAX_BATCH = 100_000


class Reading(msgspec.Struct, gc=False):
    values: Values
    time: Any = None  # as written
    id: int | None = None
    stream: str | None = None
    shares_id: bool = False  # with the reading before, because the id is the whole message's


class PayloadReader:
    """Reads the inputs that share a topic."""

    def __init__(self, source: Source, all_fields: Mapping[str, Field]) -> None:
        self.source, self._parse = source, parser(source.format)
        self._fields = fields = [all_fields[name] for name in source.inputs]
        self._width = sum(field.input.width for field in all_fields.values())
        self._time, self._id = (
            getter(path) if path else None for path in (source.time_field, source.id_field)
        )
        self._streams = [getter(path) for path in source.stream_fields]
        self._conditions = [
            (index, getter(path), _spelled(wanted))
            for index, field in enumerate(fields)
            for path, wanted in field.settings.where.items()
        ]
        has_more = self._time or self._id or self._streams or self._conditions
        self.is_bare = self._width == 1 and not has_more

    def bare(self, payload: bytes) -> list[float] | None:
        """A short cut where `is_bare`: each reading's value, or None if `read` has to look."""
        field = self._fields[0]
        try:
            found = field.find(
                self._parse(payload) if len(payload) <= MAX_PAYLOAD_BYTES else ABSENT
            )
            if type(found) is not Many:
                return [field.encode(found)]
            return list(map(field.encode, found)) if len(found) <= MAX_BATCH else None
        except InputError:
            return None

    def read(self, payload: bytes) -> Iterator[Reading | InputError]:
        """Each reading in order, or what is wrong with it. Raises if the whole payload is bad."""
        shares_id = False
        for cells, has_own_id in self.as_written(payload):
            try:
                reading = self._reading(cells)
                reading.shares_id, shares_id = shares_id, not has_own_id
                yield reading
            except InputError as error:
                yield error

    def as_written(self, payload: bytes) -> Iterator[tuple[list[Any], bool]]:
        """Each reading's cells, the inputs' first, and whether it has an id of its own."""
        if len(payload) > MAX_PAYLOAD_BYTES:
            raise InputError(f"the payload is too large: the limit is {MAX_PAYLOAD_BYTES} bytes")
        if (document := self._parse(payload)) is ABSENT:
            return
        found = [field.find(document) for field in self._fields]
        tested = [get(document) for _, get, _ in self._conditions]
        names = [get(document) for get in self._streams]
        time = self._time(document) if self._time else ABSENT
        counter = self._id(document) if self._id else ABSENT
        time = Many(time) if type(time) is list else time
        counter = Many(counter) if type(counter) is list else counter
        for cells in _rows([*found, *tested, *names, time, counter]):
            for at, (index, _, wanted) in enumerate(self._conditions, len(found)):
                if cells[at] is ABSENT or _spelled(cells[at]) != wanted:
                    cells[index] = ABSENT
            if cells[: len(found)].count(ABSENT) < len(found):
                yield cells, type(counter) is Many

    def _reading(self, cells: list[Any]) -> Reading:
        values: Values = [None] * self._width
        for field, value in zip(self._fields, cells, strict=False):
            if value is not ABSENT:
                field.put(values, field.encode(value))
        *names, time, counter = cells[len(self._fields) + len(self._conditions) :]
        stream = "-".join(map(_name, self.source.stream_fields, names)) if names else None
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
