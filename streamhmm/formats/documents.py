"""From a payload's bytes to a document, and from a document to the values under a field."""

import json
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from streamhmm.errors import InputError
from streamhmm.protocol.messages import MAX_PAYLOAD_BYTES

MAX_NESTING = 64

ABSENT: Any = msgspec.UNSET

_decode_json = msgspec.json.Decoder().decode
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_DEPTH_CHANGE = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


class Many(list[Any]):
    """The values of a field that lies in an array: one for each reading of a batch."""

    __slots__ = ()


def parse(payload: bytes) -> Any:
    """JSON if it starts like an object, an array or a string; else its text; ABSENT if empty."""
    if len(payload) > MAX_NESTING:
        _check_limits(payload)
    if not (payload := payload.strip()):
        return ABSENT
    try:
        if payload[0] not in b'{["':
            return payload.decode()
        try:
            return _decode_json(payload)
        except msgspec.DecodeError:
            # Many publishers write NaN, which only this slower parser takes.
            return json.loads(payload.decode())
    except UnicodeDecodeError:
        raise InputError("the payload is not UTF-8 text") from None
    except ValueError as error:
        raise InputError(f"the payload is not valid JSON: {error}") from None


def _check_limits(payload: bytes) -> None:
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise InputError(f"the payload is too large: the limit is {MAX_PAYLOAD_BYTES} bytes")
    if b"\\" in payload:
        payload = payload.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = payload.translate(None, _NOT_STRUCTURE)
    if len(marks) <= MAX_NESTING:
        return
    # Dropping two quotes in a row leaves every bracket on its side of the others.
    brackets = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    # Innermost objects add one level at most, and a batch is little else.
    if len(brackets.replace(b"{}", b"")) < MAX_NESTING:
        return
    if _DEPTH_CHANGE[np.frombuffer(brackets, np.uint8)].cumsum().max() > MAX_NESTING:
        raise InputError(f"the payload is nested more than {MAX_NESTING} deep")


def getter(field: str | None) -> Callable[[Any], Any]:
    """A function from a document to its value at a dotted path, to Many, or to ABSENT.

    A number in the path picks from an array. Any other name is looked up in each of its items.
    """
    if field is None:
        return lambda document: document
    key, _, rest = field.partition(".")
    inner = getter(rest or None)
    # Keys may hold dots themselves, as "pm2.5" does.
    parts = field.split(".")
    longer = [(".".join(parts[:n]), ".".join(parts[n:])) for n in range(2, len(parts) + 1)]

    def get(document: Any) -> Any:
        if type(document) is dict:
            if key in document:
                if not rest:
                    return document[key]
                if (found := inner(document[key])) is not ABSENT:
                    return found
            for dotted, after in longer:
                if dotted in document:
                    return getter(after or None)(document[dotted])
        elif type(document) is list:
            if key.isdecimal():
                return inner(document[int(key)]) if int(key) < len(document) else ABSENT
            return Many(map(get, document))
        return ABSENT

    return get
