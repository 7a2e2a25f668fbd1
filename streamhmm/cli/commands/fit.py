"""`streamhmm fit`: readings in, a model file out."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamhmm.cli.options import FILE
from streamhmm.cli.output import echo_json
from streamhmm.cli.training_options import (
    names,
    states_option,
    training_options,
)

if TYPE_CHECKING:
    from streamhmm.training.files import TrainingFiles


def _family(text: str) -> str | dict[str, str]:
    pairs = (part.rpartition("=") for part in names(text))
    return (
        {name.strip(): family for name, _, family in pairs} if "=" in text else text.strip().lower()
    )


def _symbols(text: str) -> tuple[str, list[str]]:
    name, _, words = text.partition("=")
    if not names(words):
        raise ValueError("should be an input and its symbols, as in door=open,shut,ajar")
    return name.strip(), names(words)


@click.command()
@click.option("--inputs", type=names, metavar="A,B,...", help="The columns to learn from.")
@states_option(default="auto")
@click.option(
    "--family",
    type=_family,
    metavar="FAMILY|A=FAMILY,...",
    help="A model file's family, or tied, full or bins. Default: the best on held-out data.",
)
@click.option("--start", type=FILE, metavar="MODEL", help="Improve this model. Its zeros stay.")
@click.option("-o", "--output", type=FILE, help="The model file. Default: standard output.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
@click.option("--seed", type=int, help="For the restarts. Default: 0.")
@click.option("--restarts", type=int, help="Starts tried without labels. Default: 12.")
@click.option("--iterations", type=int, help="The most that Baum-Welch takes. Default: 300.")
@click.option(
    "--false-alarm-rate",
    type=float,
    help="The share of normal steps for which the anomaly alarm may be on. Default: 0.001.",
)
@click.option(
    "--symbols",
    type=_symbols,
    multiple=True,
    metavar="INPUT=A,B,...",
    help="All of an input's symbols, if the table lacks some.",
)
@training_options
def command(
    files: "TrainingFiles",
    inputs: list[str] | None,
    start: Path | None,
    output: Path | None,
    as_json: bool,
    symbols: tuple[tuple[str, list[str]], ...],
    **settings: Any,
) -> None:
    """Learn a model from tables or recordings, with labels or without.

    Each file is a sequence of its own, and so is each stream in a file.
    """
    from streamhmm.learning.fitting import Options
    from streamhmm.model.model import Model
    from streamhmm.model.saving import model_text
    from streamhmm.schema import located
    from streamhmm.training.jobs import fit_files, model_destination

    with located("fit"):
        options = Options(**{key: value for key, value in settings.items() if value is not None})
    output = model_destination(files, output)
    first = Model.load(start) if start else None
    fit = fit_files(files, options, first, inputs or (), dict(symbols))

    if output:
        fit.model.save(output, fit.report())
    if as_json:
        echo_json(fit.summary())
    elif output:
        click.echo(f"{fit.report()}\nWrote {output}")
    else:
        click.echo(model_text(fit.model.to_table(), fit.report()), nl=False)
