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


def _flag(name: str, metavar: str, help: str, **more: Any) -> Any:
    """Its Python name has a prefix, so that a command is free to have its own `time`."""
    return click.option(
        name, f"table_{name[2:].replace('-', '_')}", metavar=metavar, help=help, **more
    )


_FLAGS = (
    _flag("--columns", "A,B,...", "Name the columns, in order.", type=_names),
    _flag(
        "--input",
        "NAME=COLUMN",
        "Read an input from a column of another name. Can be repeated.",
        type=_pair,
        multiple=True,
    ),
    _flag("--time", "COLUMN", "The times, if their name is not a usual one."),
    _flag("--stream", "COLUMN", "The column that tells streams apart."),
    _flag("--timezone", "ZONE", "For times without a zone. Default: this machine's.", type=_zone),
    _flag("--date-format", "PATTERN", "A strftime pattern, or epoch, or excel."),
    click.option(
        "--day-first/--month-first", "table_day_first", default=None, help="How to read 01/02/2026."
    ),
    _flag("--decimal", "point|comma", "How to read 1,234.", type=_mark),
    _flag("--encoding", "NAME", "Default: UTF-8.", type=_encoding),
)


def table_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags, and pass them to the command as one argument, `options: TableOptions`."""

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        arguments["table_inputs"] = dict(arguments.pop("table_input"))
        flags = {field.name: arguments.pop(f"table_{field.name}") for field in fields(TableOptions)}
        given = {name: value for name, value in flags.items() if value is not None}
        command(options=TableOptions(**given), **arguments)

    decorated: Callable[..., None] = with_options
    for flag in reversed(_FLAGS):
        decorated = flag(decorated)
    return decorated
