"""`streamhmm init`: from a recording to a working config and model."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamhmm.cli.options import FILE
from streamhmm.cli.progress import progress
from streamhmm.cli.training_options import (
    names,
    note,
    otherwise_option,
    ranges_option,
    states_option,
    states_wanted,
)
from streamhmm.errors import InputError, quoted

if TYPE_CHECKING:
    from streamhmm.training.survey import Signal


@click.command()
@click.argument("recording", type=FILE)
@click.option("--list", "only_list", is_flag=True, help="Show the topics and fields, and stop.")
@click.option(
    "--pick",
    "requests",
    multiple=True,
    metavar="[NAME=]TOPIC[#FIELD]",
    help="An input, or its number in the list. {stream} may stand for a level. Can be repeated.",
)
@states_option(default="2")
@ranges_option
@otherwise_option
@click.option("--name", help="The decoder's, as in its topics. Default: the first input's.")
@click.option("--broker", metavar="URL", help="Default: mqtt://127.0.0.1:1883.")
@click.option(
    "-o", "--output", type=FILE, default="streamhmm.toml", show_default=True, help="The config."
)
@click.option("--force", is_flag=True, help="Replace the config and the model if they exist.")
def command(
    recording: Path,
    only_list: bool,
    requests: Sequence[str],
    states: Any,
    ranges: Path | None,
    otherwise: str | None,
    name: str | None,
    broker: str | None,
    output: Path,
    force: bool,
) -> None:
    """Write a config and a fitted model for sensors in a recording.

    Without --pick, it lists what the recording holds and asks.
    """
    from streamhmm.training.files import TrainingFiles
    from streamhmm.training.first_config import draft_config, pick_inputs
    from streamhmm.training.jobs import model_beside, refuse_to_replace, write_first_decoder
    from streamhmm.training.survey import survey

    model_file = model_beside(output)
    if not only_list:
        refuse_to_replace([output, model_file], recording, force)
    with progress(f"Reading {recording}") as report:
        signals = survey(recording, report)
    if only_list or not requests:
        _list(signals)
        if only_list:
            return
        requests = _ask("Inputs, by number, with commas between", names)
        if not (states or ranges):
            states = _ask("States: how many, auto, or names from low to high", states_wanted, "2")

    files = TrainingFiles(
        [recording], ranges=ranges, otherwise=otherwise, progress=progress, on_note=note
    )
    draft = draft_config(name, pick_inputs(requests, signals), signals, model_file.name, broker)
    fit = write_first_decoder(files, draft, states, output)
    click.echo(f"{fit.report()}\nWrote {output} and {model_file}")
    click.echo(f"Next: streamhmm run {shlex.quote(str(output))}")


def _list(signals: Sequence["Signal"]) -> None:
    from statistics import median

    shown = [signal.name if signal.name.isprintable() else ascii(signal.name) for signal in signals]
    width = min(60, max(map(len, ["topic#field", *shown])))
    click.echo(f"{'':>4}  {'topic#field':<{width}}  {'messages':>8}  {'every':>8}  latest")
    for number, (signal, name) in enumerate(zip(signals, shown, strict=True), 1):
        gaps = signal.gaps().tolist()
        pace = f"{median(gaps):.3g}s" if gaps else "-"
        latest = quoted(signal.latest)
        click.echo(f"{number:>4}  {name:<{width}}  {signal.messages:>8}  {pace:>8}  {latest}")


def _ask(question: str, read: Any, default: str | None = None) -> Any:
    try:
        if answer := click.prompt(question, default, type=read, err=True):
            return answer
    except click.Abort:
        pass
    raise InputError("no answer; give --pick and --states, or --list to only look")
