"""Arguments and flags that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamhmm.errors import InputError

if TYPE_CHECKING:
    from streamhmm.model.model import Model

FILE = click.Path(dir_okay=False, path_type=Path)
SOURCE = click.Path(allow_dash=True, path_type=Path)
TARGET = click.Path(dir_okay=False, allow_dash=True, readable=False, path_type=Path)

model_argument = click.argument("model_file", metavar="MODEL", type=click.Path(path_type=Path))
interval_option = click.option(
    "--interval",
    metavar="DURATION",
    help="The time between rows, such as 10s, for a continuous-time model.",
)


def load_model(path: Path, interval: str | None, step: str = "row, whatever the time") -> "Model":
    from streamhmm.model.model import Model
    from streamhmm.schema import located, parse_duration

    model = Model.load(path)
    if interval is None:
        return model
    with located("--interval"):
        if not model.continuous:
            raise InputError(f"{path} takes one step for each {step}")
        return model.at_interval(parse_duration(interval))
