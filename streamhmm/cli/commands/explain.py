"""`streamhmm explain`: a few observations in, the worked algorithms out."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamhmm.cli.options import load_model, model_argument
from streamhmm.errors import InputError, quoted, suggestion
from streamhmm.missing import is_missing

if TYPE_CHECKING:
    from streamhmm.model.model import Model


# So that -1.5 is an observation.
@click.command(context_settings={"ignore_unknown_options": True})
@model_argument
@click.argument("observations", metavar="OBSERVATION...", nargs=-1, required=True)
@click.option(
    "--interval",
    metavar="DURATION",
    help="The time between observations, such as 10s, for a continuous-time model.",
)
def command(model_file: Path, observations: tuple[str, ...], interval: str | None) -> None:
    """Print the forward and Viterbi tables, as a textbook would.

    An OBSERVATION is a symbol, a number, or null for a missing one. For several inputs, write
    a=1,b=2; for a classifier, [0.9,0.1].
    """
    from streamhmm.cli.views.textbook import worked
    from streamhmm.inference.textbook import shown, tables
    from streamhmm.schema import located

    model = load_model(model_file, interval, step="observation")
    if model.continuous:
        raise InputError(f"{model_file}: is a continuous-time model; give --interval, such as 10s")

    steps = []
    for step, text in enumerate(observations):
        with located(f"{model_file}: step {step}"):
            steps.append(_readings(model, text))
    with located(model_file):
        columns = {name: [step.get(name) for step in steps] for name in model.inputs}
        result = shown(tables(model.sequence(columns, None)), model.expanded)
    merged = model.expanded.shown is not None
    click.echo("\n".join(worked(result, model.states, observations, merged=merged)))


def _readings(model: "Model", text: str) -> dict[str, Any]:
    """By input. One that is left out is missing."""
    from streamhmm.formats.json import parse

    def value(name: str, text: str) -> Any:
        input = model.inputs[name]
        reading = parse(text.encode(errors="replace")) if input.width > 1 else text
        input.encode(reading)
        return reading

    names = {name.casefold(): name for name in model.inputs}
    first, *others = model.inputs
    if not others and not text.casefold().startswith(f"{first.casefold()}="):
        return {first: value(first, text)}
    readings: dict[str, Any] = {}
    pairs = [] if is_missing(text) else re.split(r",(?=[^,=]*=)", text)
    for key, equals, given in (pair.partition("=") for pair in pairs):
        if not equals:
            form = ",".join(f"{name}=..." for name in model.inputs)
            raise InputError(f"{quoted(text)} should name its inputs, as in {form}")
        name = key if key in model.inputs else names.get(key.strip().casefold())
        if name is None:
            raise InputError(f"there is no input {quoted(key)}; {suggestion(key, model.inputs)}")
        if name in readings:
            raise InputError(f"{name} is given twice")
        readings[name] = value(name, given)
    return readings
