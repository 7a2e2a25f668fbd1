"""Recordings of MQTT traffic: one JSON object a line, as `mosquitto_sub -F %j` or `%J` writes."""

import json
import warnings
from base64 import b64decode, b64encode
from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec

from streamhmm.errors import InputError
from streamhmm.files.source import OnProgress, glimpse, open_source, source_name
from streamhmm.protocol.messages import MAX_PAYLOAD_BYTES, Incoming
from streamhmm.times import format_time, parse_time

# JSON spends up to six bytes on one of the payload's.
MAX_LINE_BYTES = 8 * MAX_PAYLOAD_BYTES
_LINES_BETWEEN_REPORTS = 4096


class _Line(msgspec.Struct, gc=False):
    tst: str | int | float
    topic: str
    payload: msgspec.Raw
    retain: bool | int = False
    payloadlen: int = 0
    encoding: Literal["base64"] | None = None  # for a payload that is not UTF-8


_decode_line = msgspec.json.Decoder(_Line).decode
_decode_text = msgspec.json.Decoder(str).decode


def is_recording(path: Path | str) -> bool:
    """Whether this is a recording and not a table. No byte of a pipe is lost."""
    return glimpse(path).removeprefix(BOM_UTF8).lstrip().startswith(b"{")


def read_recording(
    path: Path | str, on_progress: OnProgress | None = None
) -> Iterator[tuple[float, Incoming]]:
    """Each message with its time of arrival. A cut-off last line is left out, with a warning."""
    name = source_name(path)
    seconds = 0.0
    with open_source(path) as stream:
        size = Path(path).stat().st_size if str(path) != "-" and stream.seekable() else 0
        for number, raw in enumerate(iter(partial(stream.readline, MAX_LINE_BYTES), b""), 1):
            if len(raw) == MAX_LINE_BYTES:
                raise InputError(f"{name}: line {number}: is over {MAX_LINE_BYTES >> 20} MiB long")
            if on_progress and size and number % _LINES_BETWEEN_REPORTS == 0:
                on_progress(stream.tell() / size)
            if not (text := raw.removeprefix(BOM_UTF8).strip()):
                continue
            try:
                line = _decode_line(text)
                seconds = parse_time(line.tst, None, seconds)
                message = Incoming(line.topic, _payload(line), bool(line.retain))
            except (ValueError, RecursionError) as error:
                if number > 1 and not raw.endswith(b"\n") and "truncated" in str(error):
                    warnings.warn(f"{name}: line {number}: is cut off, and left out", stacklevel=2)
                    return
                raise InputError(
                    f"{name}: line {number}: {error}; a recording is UTF-8 text with one "
                    '{"tst", "topic", "payload"} object on each line'
                ) from None
            yield seconds, message


def format_line(seconds: float, message: Incoming) -> bytes:
    """One line of a recording, with its newline."""
    line = {"tst": format_time(seconds), "topic": message.topic, "retain": int(message.retain)}
    try:
        line["payload"] = message.payload.decode()
    except UnicodeDecodeError:
        line |= {"encoding": "base64", "payload": b64encode(message.payload).decode()}
    return msgspec.json.encode(line) + b"\n"


def _payload(line: _Line) -> bytes:
    raw = bytes(line.payload)
    if raw == b"null":
        # %j and %J write an empty payload as null; only its length tells it from JSON's null.
        return raw if line.payloadlen else b""
    if not raw.startswith(b'"'):
        return raw
    if line.encoding == "base64":
        return b64decode(_decode_text(raw), validate=True)
    try:
        text = _decode_text(raw).encode()
    except ValueError:
        # mosquitto_sub copies a binary payload's bytes into the string as they are.
        escaped: str = json.loads(raw.decode(errors="surrogateescape"))
        return escaped.encode(errors="surrogateescape")
    # Under %J, the quotes of a JSON string were part of the payload.
    return raw if line.payloadlen == len(raw) else text
