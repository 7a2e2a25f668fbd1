"""`streamhmm plot`: a table in, a picture of its states out."""

from importlib.util import find_spec
from pathlib import Path

import click

from streamhmm.cli.options import SOURCE, interval_option, load_model, model_argument
from streamhmm.cli.progress import progress
from streamhmm.cli.table_options import table_options
from streamhmm.errors import InputError
from streamhmm.tables.options import TableOptions


@click.command()
@model_argument
@click.argument("file", type=SOURCE)
@click.option(
    "-o",
    "--output",
    metavar="PICTURE",
    required=True,
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="A .png or .svg file.",
)
@click.option("--label", metavar="COLUMN", help="True states, to draw under the decoded ones.")
@click.option("--only", metavar="STREAM", help="The stream to draw. Default: the first.")
@interval_option
@table_options
def command(
    model_file: Path,
    file: Path,
    output: Path,
    label: str | None,
    only: str | None,
    interval: str | None,
    options: TableOptions,
) -> None:
    """Draw a table's readings, probabilities and decoded path.

    Reads FILE (- for standard input) as decode does.
    """
    if (kind := output.suffix.lower().removeprefix(".")) not in ("png", "svg"):
        raise InputError(f"{output}: a picture's name should end in .png or .svg")
    if find_spec("matplotlib") is None:
        raise InputError("plot needs matplotlib; install streamhmm with its extra, [plot]")

    from streamhmm.atomic_write import replacing
    from streamhmm.pictures.picture import save_picture
    from streamhmm.pictures.plot_data import read_plot_data
    from streamhmm.tables.readings import open_for_model

    model = load_model(model_file, interval)
    with (
        progress(f"Decoding {file}") as report,
        open_for_model(model, file, options, report) as table,
    ):
        plotted = read_plot_data(model, table, label, only)
    with replacing(output) as target:
        save_picture(model, plotted, target, kind)
    for note in plotted.notes:
        click.echo(note, err=True)
