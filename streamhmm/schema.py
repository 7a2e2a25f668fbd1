"""What model files and service configs share: strict tables, durations and worded errors."""

import math
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import pydantic
from pydantic_core import ErrorDetails

from streamhmm.errors import InputError, quoted, suggestion

_SECONDS_IN = {"d": 86400.0, "h": 3600.0, "m": 60.0, "min": 60.0, "s": 1.0, "ms": 0.001}
_DURATION_PART = r"(\d+(?:\.\d+)?)\s*(ms|min|s|m|h|d)\s*"
_MOST_PROBLEMS = 5


def parse_duration(text: object) -> float:
    """Seconds in a text such as "500ms", "10s" or "1h30m"."""
    spelled = text.strip().lower() if isinstance(text, str) else ""
    if not re.fullmatch(f"(?:{_DURATION_PART})+", spelled):
        raise InputError(
            f'{quoted(text)} is not a duration; give a unit, as in "500ms", "10s", "5m" or "8h"'
        )
    parts = re.findall(_DURATION_PART, spelled)
    return sum(float(number) * _SECONDS_IN[unit] for number, unit in parts)


def format_duration(seconds: float) -> str:
    """The text that `parse_duration` reads back, in the largest unit that divides it."""
    if math.isinf(seconds):
        return "forever"
    for unit in ("d", "h", "m"):
        if seconds and seconds % _SECONDS_IN[unit] == 0:
            return f"{seconds / _SECONDS_IN[unit]:.0f}{unit}"
    return f"{seconds:.9f}".rstrip("0").rstrip(".") + "s"


def _parse_period(text: object) -> float:
    if (seconds := parse_duration(text)) == 0:
        raise InputError("must be longer than 0s")
    return seconds


def _parse_hold(text: object) -> float:
    return math.inf if fold(text) == "forever" else parse_duration(text)


def fold(word: object) -> object:
    """A keyword, however it was typed."""
    return word.strip().lower() if isinstance(word, str) else word


_AS_TEXT = pydantic.PlainSerializer(format_duration)
Duration = Annotated[
    float, pydantic.PlainValidator(parse_duration, json_schema_input_type=str), _AS_TEXT
]
Period = Annotated[
    float, pydantic.PlainValidator(_parse_period, json_schema_input_type=str), _AS_TEXT
]
Hold = Annotated[float, pydantic.PlainValidator(_parse_hold, json_schema_input_type=str), _AS_TEXT]
AnyCase = pydantic.BeforeValidator(fold)


class Section(pydantic.BaseModel):
    """A TOML table in which an unknown key is an error that suggests the nearest known one."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise InputError(f"unknown key {key!r}; {suggestion(str(key), cls.model_fields)}")
        return table


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put a file or a key in front of any mistake found inside."""
    try:
        yield
    except pydantic.ValidationError as error:
        problems = [_worded(problem) for problem in error.errors()[:_MOST_PROBLEMS]]
        raise InputError(f"{place}: {'; '.join(problems)}") from None
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _worded(problem: ErrorDetails) -> str:
    # The offending value is left out, because it may be a password.
    cause = problem["msg"].removeprefix("Value error, ").replace("Field required", "is missing")
    key = ".".join(str(part) for part in problem["loc"])
    return f"{key}: {cause.replace('Input should', 'should')}" if key else cause


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: is not UTF-8 text; save it as UTF-8") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: is not valid TOML: {error}") from None
