"""`streamhmm decode`: a table in, states out."""

import sys
from contextlib import nullcontext
from pathlib import Path

import click

from streamhmm.cli.options import SOURCE, TARGET, interval_option, load_model, model_argument
from streamhmm.cli.output import say
from streamhmm.cli.progress import progress
from streamhmm.cli.table_options import table_options
from streamhmm.errors import InputError
from streamhmm.tables.options import TableOptions


@click.command()
@model_argument
@click.argument("file", type=SOURCE)
@click.option(
    "-o", "--output", type=TARGET, default="-", help="Write to this file. Default: standard output."
)
@interval_option
@table_options
def command(
    model_file: Path, file: Path, output: Path, interval: str | None, options: TableOptions
) -> None:
    """Decode a table of readings into states.

    Reads FILE (- for standard input) and writes CSV: each row's step, its state on the Viterbi
    path, its filtered state and its filtered probabilities.
    """
    from streamhmm.atomic_write import replacing
    from streamhmm.tables.decoding import decode_table
    from streamhmm.tables.readings import open_for_model
    from streamhmm.tables.results import write_decoded

    model = load_model(model_file, interval)
    prints = str(output) == "-"
    if not prints and output.resolve() in (file.resolve(), model_file.resolve()):
        raise InputError(f"{output}: is also an input; choose another name for the result")

    with (
        progress(f"Decoding {file}", prints=prints) as report,
        open_for_model(model, file, options, report) as table,
        nullcontext(sys.stdout.buffer) if prints else replacing(output) as target,
    ):
        impossible = write_decoded(decode_table(model, table), model.states, target)
    if impossible:
        say(
            f"{table.name}: readings that are impossible under the model: {impossible}; "
            "each gave no evidence, and a run of them starts again from step 0"
        )
