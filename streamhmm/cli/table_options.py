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


_FLAGS = (
    click.option("--columns", metavar="A,B,...", type=_names, help="Name the columns, in order."),
    click.option(
        "--input",
        metavar="NAME=COLUMN",
        type=_pair,
        multiple=True,
        help="Read an input from a column of another name. Can be repeated.",
    ),
    click.option("--time", metavar="COLUMN", help="The times, if their name is not a usual one."),
    click.option("--stream", metavar="COLUMN", help="The column that tells streams apart."),
    click.option(
        "--timezone",
        metavar="ZONE",
        type=_zone,
        help="For times without a zone. Default: this machine's.",
    ),
    click.option(
        "--date-format", metavar="PATTERN", help="A strftime pattern, or epoch, or excel."
    ),
    click.option("--day-first/--month-first", default=None, help="How to read 01/02/2026."),
    click.option("--decimal", metavar="point|comma", type=_mark, help="How to read 1,234."),
    click.option("--encoding", metavar="NAME", type=_encoding, help="Default: UTF-8."),
)


def table_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags, and pass them to the command as one argument, `options: TableOptions`."""

    @functools.wraps(command)
    def with_options(input: tuple[tuple[str, str], ...], **arguments: Any) -> None:
        flags = {f.name: arguments.pop(f.name) for f in fields(TableOptions) if f.name != "inputs"}
        given = {name: value for name, value in flags.items() if value is not None}
        command(options=TableOptions(inputs=dict(input), **given), **arguments)

    decorated: Callable[..., None] = with_options
    for flag in reversed(_FLAGS):
        decorated = flag(decorated)
    return decorated
