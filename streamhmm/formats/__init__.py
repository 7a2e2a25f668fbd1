"""From the bytes of a payload to a document of plain values.

A format is one file here, named as in an input's `format`. Its `parse(payload)` gives the
document, or ABSENT if there is none, or raises InputError.
"""

from collections.abc import Callable
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import msgspec

from streamhmm.errors import InputError, quoted, suggestion

ABSENT: Any = msgspec.UNSET


def parser(name: str) -> Callable[[bytes], Any]:
    if name not in (known := [module.name for module in iter_modules(__path__)]):
        raise InputError(f"format: unknown format {quoted(name)}; {suggestion(name, known)}")
    parse: Callable[[bytes], Any] = import_module(f"{__name__}.{name}").parse
    return parse
