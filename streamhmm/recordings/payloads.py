"""A table's rows as the messages that a decoder's devices would have sent."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, repeat
from typing import Any

import msgspec

from streamhmm.config.setup import DecoderSetup
from streamhmm.errors import InputError, quoted
from streamhmm.formats import ABSENT
from streamhmm.ingest.routes import Source
from streamhmm.model.inputs import Input
from streamhmm.protocol.messages import Incoming
from streamhmm.protocol.topics import DEFAULT_STREAM, as_level
from streamhmm.tables.chunk import Chunk
from streamhmm.tables.readings import Aliases, encode_columns, input_columns
from streamhmm.tables.table import Table
from streamhmm.times import format_time

_ROWS_AT_ONCE = 1 << 14
_FILLER = "replay"  # for a wildcard, or a part of a stream's name that the table does not give

_encode = msgspec.json.Encoder().encode


def aliases(decoder: DecoderSetup) -> Aliases:
    """A column may be named after an input's field, or after its last key."""
    fields = {name: i.field for name, i in decoder.settings.inputs.items() if i.field}
    return {name: [path, path.rpartition(".")[2]] for name, path in fields.items()}


@dataclass
class _Form:
    """One kind of message. It has no id, so a replay never counts as a duplicate or a gap."""

    source: Source
    paths: dict[str, str | None] = field(default_factory=dict)  # by input
    where: dict[str, object] = field(default_factory=dict)

    def admit(self, name: str) -> bool:
        """Take this input too, unless it needs a message of its own."""
        given = self.source.inputs[name]
        if self.paths and (
            any(self.where.get(path, value) != value for path, value in given.where.items())
            or {given.field, None} & set(self.paths.values())
            or given.field is None
        ):
            return False
        self.paths[name] = given.field
        self.where |= given.where
        return True

    def address(self, stream: str, parts: dict[str, str]) -> tuple[str, dict[str, object]]:
        """The topic, and the fields that pick out the message and its stream."""
        source, fixed = self.source, {**parts, **self.where}
        open_fields = [path for path in source.stream_fields if path not in fixed]
        has_level = source.pattern.level is not None
        names = iter(stream.split("-", max(0, has_level + len(open_fields) - 1)))
        levels = [_FILLER if level in ("+", "#") else level for level in source.topic.split("/")]
        if source.pattern.level is not None:
            levels[source.pattern.level] = as_level(next(names))
        if not source.takes(topic := "/".join(levels)):
            raise InputError(f"the config excludes {quoted(topic)}; give the stream another name")
        return topic, fixed | {path: next(names, _FILLER) for path in open_fields}

    def payload(self, values: dict[str, Any], fields: dict[str, object], time: float) -> bytes:
        if None in self.paths.values():
            return _bare(*values.values())
        fields = fields | {str(self.paths[name]): value for name, value in values.items()}
        if self.source.time_field and not math.isnan(time):
            fields[self.source.time_field] = format_time(time)
        return _encode(_nested(fields))


def table_messages(
    decoder: DecoderSetup, table: Table, stream_name: str | None, *, paced: bool
) -> Iterator[tuple[float, Incoming]]:
    """Each message with its time. Without times, rows are a tick apart, or else a second."""
    columns, forms = input_columns(decoder.model, table, aliases(decoder)), _forms(decoder)
    wants_times = paced or any(source.time_field for source in decoder.sources)
    has_times = wants_times and bool(table.time_columns)
    # Where a row is a step, an empty cell is a missing reading. Elsewhere it is no news.
    empty = None if len(forms) == 1 and decoder.settings.tick is None else ABSENT
    counted, inputs = count(0.0, decoder.settings.tick or 1.0), decoder.model.inputs
    stream_columns = _stream_columns(decoder, table, stream_name)

    for chunk in table.chunks(_ROWS_AT_ONCE):
        cells = {name: _values(inputs[name], chunk, columns[name], empty) for name in inputs}
        names = chunk.streams()
        streams = repeat(stream_name or DEFAULT_STREAM) if names is None else names.to_list()
        times = chunk.times().tolist() if has_times else counted
        for column in stream_columns.values():
            chunk.refuse(chunk.cells(column).is_null(), column, "names no stream")
        named = {path: chunk.cells(column).to_list() for path, column in stream_columns.items()}
        for row, stream, time in zip(range(len(chunk)), streams, times, strict=False):
            parts = {path: names[row] for path, names in named.items()}
            for form in forms:
                values = {n: cells[n][row] for n in form.paths if cells[n][row] is not ABSENT}
                if values:
                    topic, fields = form.address(stream, parts)
                    payload = form.payload(values, fields, time if has_times else math.nan)
                    yield time, Incoming(topic, payload)


def _forms(decoder: DecoderSetup) -> list[_Form]:
    forms: list[_Form] = []
    for source in decoder.sources:
        for name in source.inputs:
            if not any(form.source is source and form.admit(name) for form in forms):
                forms.append(_Form(source))
                forms[-1].admit(name)
    return forms


def _stream_columns(decoder: DecoderSetup, table: Table, stream_name: str | None) -> dict[str, str]:
    """The columns that are named after a `stream_field`, unless the stream is given otherwise."""
    if stream_name is not None and table.stream_column:
        raise InputError(f"--stream-name: {table.name} names its streams in a column")
    if not decoder.sources[0].names_streams:
        chunks = table.chunks(progress=False) if table.stream_column else []
        names = {name for chunk in chunks for name in chunk.cells(table.stream_column or "")}
        if stream_name is not None or len(names) > 1:
            raise InputError(
                f"decoders.{decoder.name} has one stream only; "
                "its inputs need {stream} in their topics, or a stream_field"
            )
    if stream_name is not None or table.stream_column:
        return {}
    paths = [path for source in decoder.sources for path in source.stream_fields]
    found = {path: table.find(path) or table.find(path.rpartition(".")[2]) for path in paths}
    return {path: column for path, column in found.items() if column}


def _values(input: Input, chunk: Chunk, columns: list[str], empty: Any) -> Sequence[Any]:
    def value(encoded: Any) -> Any:
        if isinstance(encoded, list):
            return None if math.isnan(encoded[0]) else encoded
        if math.isnan(encoded):
            return None
        if input.symbols is not None:
            return input.symbols[int(encoded)]
        return int(encoded) if encoded.is_integer() and abs(encoded) < 1 << 53 else encoded

    encoded, blank = encode_columns(input, chunk, columns), chunk.cells(columns[0]).is_null()
    pairs = zip(encoded.tolist(), blank.to_list(), strict=True)
    return [empty if is_blank else value(each) for each, is_blank in pairs]


def _bare(value: object) -> bytes:
    if isinstance(value, str) and value.isidentifier():
        return value.encode()
    # A bare null could be a symbol, and a batch of one cannot.
    return _encode([None] if value is None else value)


def _nested(fields: dict[str, object]) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for path in sorted(fields, key=lambda path: path.count(".")):
        *keys, last = path.split(".")
        inner = document
        while keys and isinstance(inner.setdefault(keys[0], {}), dict):
            inner = inner[keys.pop(0)]
        inner[".".join([*keys, last])] = fields[path]  # as "pm2.5" beside "pm2"
    return document
