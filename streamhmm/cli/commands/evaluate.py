"""`streamhmm evaluate`: how well a model finds labelled states."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamhmm.cli.options import FILE
from streamhmm.cli.output import echo_json
from streamhmm.cli.training_options import training_options
from streamhmm.errors import InputError

if TYPE_CHECKING:
    from streamhmm.learning.evaluation import Evaluation
    from streamhmm.training.files import TrainingFiles


@click.command()
@click.argument("model_file", metavar="MODEL", type=FILE)
@click.option("--json", "as_json", is_flag=True, help="Print the scores as JSON.")
@training_options
def command(files: "TrainingFiles", model_file: Path, as_json: bool) -> None:
    """Score a model against labels, beside a classifier with no memory.

    The filter is what the daemon says at once, and the path what it says in hindsight. If neither
    beats the same emissions taken one reading at a time, the HMM is not helping.
    """
    from streamhmm.model.model import Model
    from streamhmm.training.jobs import evaluate_files

    if not (files.label or files.ranges):
        raise InputError("give the true states with --label COLUMN or --labels FILE")
    result = evaluate_files(files, Model.load(model_file))
    if as_json:
        echo_json(result.summary())
    else:
        click.echo("\n".join(_report(result)))


def _report(result: "Evaluation") -> Iterator[str]:
    scores = {"filter": result.filter, "path": result.path, "no memory": result.memoryless}

    def row(title: str, values: Sequence[float | None], style: str) -> list[str]:
        return [title, *("-" if value is None else format(value, style) for value in values)]

    each, states = scores.values(), list(result.filter.recall)
    yield f"{result.steps:,} labelled steps, with {result.true_changes:,} changes of state"
    if result.matched:
        pairs = ", ".join(f"{state} as {label}" for state, label in result.matched.items())
        yield f"Each state counts as its commonest label: {pairs}"
    yield from _aligned(
        [
            ["", *scores],
            row("accuracy", [score.accuracy for score in each], ".2%"),
            *(row(f"recall of {s}", [score.recall[s] for score in each], ".2%") for s in states),
            row("changes", [score.changes for score in each], ","),
            row("changes missed", [score.missed for score in each], ","),
            row("mean delay, steps", [score.mean_delay for score in each], ".1f"),
            row("mean delay, seconds", [score.mean_delay_seconds for score in each], ".1f"),
        ]
    )
    for title, score in scores.items():
        rows = [row(f"truly {s}", [*score.confusion[s].values()], ",") for s in states]
        yield from _aligned([[f"{title} said", *states], *rows])


def _aligned(rows: list[list[str]]) -> Iterator[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    yield ""
    for title, *cells in rows:
        yield "  ".join([title.ljust(first), *map(str.rjust, cells, widths)])
