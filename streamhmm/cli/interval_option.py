"""The flag that stands in for a table's times."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamhmm.errors import InputError

if TYPE_CHECKING:
    from streamhmm.model.model import Model

interval_option = click.option(
    "--interval",
    metavar="DURATION",
    help="The time between rows, such as 10s, for a continuous-time model.",
)


def load_model(path: Path, interval: str | None) -> "Model":
    from streamhmm.model.model import Model
    from streamhmm.schema import located, parse_duration

    model = Model.load(path)
    if interval is None:
        return model
    with located("--interval"):
        if not model.continuous:
            raise InputError(f"{path} takes one step for each row, whatever the time")
        return model.at_interval(parse_duration(interval))
