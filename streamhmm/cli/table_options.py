"""The flags of every command that reads a table."""

import functools
from collections.abc import Callable
from dataclasses import fields
from datetime import tzinfo
from typing import Any

import click

from streamhmm.errors import quoted
from streamhmm.tables.options import TableOptions


def _names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(","))


def _pair(text: str) -> tuple[str, str]:
    name, _, column = (part.strip() for part in text.partition("="))
    if not name or not column:
        raise ValueError(f"{quoted(text)} is not NAME=COLUMN")
    return name, column


def _zone(name: str) -> tzinfo:
    from streamhmm.times import parse_zone

    return parse_zone(name)


def _mark(text: str) -> str:
    mark = {"point": ".", "comma": ","}.get(text.lower(), text)
    if mark not in (".", ","):
        raise ValueError(f"{quoted(text)} is neither point nor comma")
    return mark


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{quoted(name)} is not a text encoding") from None
    return name


# Their Python names have a prefix, so that a command is free to have its own `inputs` or `time`.
_FLAGS = (
    click.option(
        "--columns",
        "table_columns",
        type=_names,
        metavar="A,B,...",
        help="Name the columns, in order.",
    ),
    click.option(
        "--input",
        "table_inputs",
        type=_pair,
        multiple=True,
        metavar="NAME=COLUMN",
        help="Read an input from a column of another name. Can be repeated.",
    ),
    click.option(
        "--time",
        "table_time",
        metavar="COLUMN",
        help="The times, if their name is not a usual one.",
    ),
    click.option(
        "--stream", "table_stream", metavar="COLUMN", help="The column that tells streams apart."
    ),
    click.option(
        "--timezone",
        "table_timezone",
        type=_zone,
        metavar="ZONE",
        help="For times without a zone. Default: this machine's.",
    ),
    click.option(
        "--date-format",
        "table_date_format",
        metavar="PATTERN",
        help="A strftime pattern, or epoch, or excel.",
    ),
    click.option(
        "--day-first/--month-first", "table_day_first", default=None, help="How to read 01/02/2026."
    ),
    click.option(
        "--decimal", "table_decimal", type=_mark, metavar="point|comma", help="How to read 1,234."
    ),
    click.option(
        "--encoding", "table_encoding", type=_encoding, metavar="NAME", help="Default: UTF-8."
    ),
)


def table_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags, and pass them to the command as one argument, `options: TableOptions`."""

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        flags = {field.name: arguments.pop(f"table_{field.name}") for field in fields(TableOptions)}
        flags["inputs"] = dict(flags["inputs"])
        given = {name: value for name, value in flags.items() if value is not None}
        command(options=TableOptions(**given), **arguments)

    decorated: Callable[..., None] = with_options
    for flag in reversed(_FLAGS):
        decorated = flag(decorated)
    return decorated
