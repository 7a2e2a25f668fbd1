"""`streamhmm explain`: a few observations in, the worked algorithms out."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamhmm.errors import InputError, quoted, suggestion

if TYPE_CHECKING:
    from streamhmm.model.model import Model


# So that -1.5 is an observation.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("model_file", metavar="MODEL", type=click.Path(path_type=Path))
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
    from streamhmm.model.model import Model
    from streamhmm.schema import located, parse_duration

    model = Model.load(model_file)
    if interval is not None:
        with located("--interval"):
            if not model.continuous:
                raise InputError(f"{model_file} takes one step for each observation")
            model = model.at_interval(parse_duration(interval))
    elif model.continuous:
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
    import re

    from streamhmm.formats.json import parse
    from streamhmm.missing import MISSING_WORDS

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
    pairs = [] if text.lower() in MISSING_WORDS else re.split(r",(?=[^,=]*=)", text)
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
