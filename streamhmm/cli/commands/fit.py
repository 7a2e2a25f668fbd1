"""`streamhmm fit`: readings in, a model file out."""

from pathlib import Path
from typing import Any

import click

from streamhmm.cli.training import (
    FILE,
    Material,
    account,
    fit_material,
    material_options,
    names,
    states_wanted,
)
from streamhmm.errors import InputError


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
@click.option(
    "--states",
    type=states_wanted,
    metavar="N|auto|A,B,...",
    help="How many, or their names from low readings to high. Default: the labels, or auto.",
)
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
@material_options
def command(
    material: Material,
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
    import msgspec

    from streamhmm.learning.fitting import Options
    from streamhmm.model.model import Model
    from streamhmm.model.saving import model_text
    from streamhmm.schema import located

    with located("fit"):
        options = Options(**{key: value for key, value in settings.items() if value is not None})
    output = _destination(material, output)
    first = Model.load(start) if start else None
    decoder = material.config and material.config.decoders[material.decoder]
    if fixed := first or decoder:
        given = {name.casefold() for name in inputs or fixed.inputs}
        if symbols or given != {name.casefold() for name in fixed.inputs}:
            raise InputError(
                f"the inputs are already set ({', '.join(fixed.inputs)}),"
                " so leave out --inputs and --symbols"
            )
    fit = fit_material(material, material.read(first, inputs or (), dict(symbols)), options, first)

    if output:
        fit.model.save(output, account(fit))
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(fit.summary())))
    elif output:
        click.echo(f"{account(fit)}\nWrote {output}")
    else:
        click.echo(model_text(fit.model.to_table(), account(fit)), nl=False)


def _destination(material: Material, output: Path | None) -> Path | None:
    """Settled before the work, which may be long."""
    if output is None and material.config:
        own = material.config.decoders[material.decoder].model
        output = None if own.exists() else own
    if output is None or str(output) == "-":
        return None
    if output.resolve() in [path.resolve() for path in (*material.files, material.ranges) if path]:
        raise InputError(f"{output}: is also an input; choose another name for the model")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{output.parent}: {error.strerror}") from None
    return output
