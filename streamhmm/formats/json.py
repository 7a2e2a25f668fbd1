"""JSON, or a plain word or number."""

import json
from typing import Any

import msgspec
import numpy as np

from streamhmm.errors import InputError
from streamhmm.formats import ABSENT

MAX_NESTING = 64

_decode_json = msgspec.json.Decoder().decode
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_DEPTH_CHANGE = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


def parse(payload: bytes) -> Any:
    """JSON if it starts like an object, an array or a string; else its text; ABSENT if empty."""
    if len(payload) > MAX_NESTING:
        _check_nesting(payload)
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


def _check_nesting(payload: bytes) -> None:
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
