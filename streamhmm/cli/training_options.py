"""The flags that `fit`, `evaluate` and `init` share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from streamhmm.cli.options import FILE, SOURCE
from streamhmm.cli.progress import progress
from streamhmm.cli.table_options import table_options

ranges_option = click.option(
    "--labels", "ranges", type=FILE, help="A table of time ranges: start, end and state."
)
otherwise_option = click.option(
    "--otherwise", metavar="STATE", help="The label outside every range. Default: none."
)


def training_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add FILES and their flags, and pass them to the command as `files: TrainingFiles`."""

    @click.argument("files", nargs=-1, required=True, type=SOURCE)
    @click.option("--label", metavar="COLUMN", help="The true states. An empty cell is unknown.")
    @ranges_option
    @otherwise_option
    @click.option(
        "--config", type=FILE, help="For recordings: take the steps that its decoder would."
    )
    @click.option("--decoder", metavar="NAME", help="Which one, if the config has several.")
    @table_options
    @functools.wraps(command)
    def with_files(**arguments: Any) -> None:
        from streamhmm.training.files import TrainingFiles

        given = {key: arguments.pop(key) for key in ("options", "label", "ranges", "otherwise")}
        files = TrainingFiles(arguments.pop("files"), **given, progress=progress, on_note=note)
        command(files.checked(arguments.pop("config"), arguments.pop("decoder")), **arguments)

    return with_files


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def states_wanted(text: str) -> int | str | list[str]:
    """A number, auto, or names."""
    if (word := text.strip().lower()) == "auto":
        return word
    if word.isdecimal() and 1 <= int(word) <= 256:
        return int(word)
    if len(given := names(text)) < 2:
        raise ValueError("should be a number from 1 to 256, auto, or names such as idle,running")
    return given


def states_option(default: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    words = (
        f"How many, or their names from low readings to high. Default: the labels, or {default}."
    )
    return click.option("--states", type=states_wanted, metavar="N|auto|A,B,...", help=words)


def note(text: str) -> None:
    click.echo(f"Note: {text}", err=True)
