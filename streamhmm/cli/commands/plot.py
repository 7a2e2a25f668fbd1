"""`streamhmm plot`: a table in, a picture of its states out."""

from importlib.util import find_spec
from pathlib import Path

import click

from streamhmm.cli.interval_option import interval_option, load_model
from streamhmm.cli.progress import progress
from streamhmm.cli.table_options import table_options
from streamhmm.errors import InputError
from streamhmm.tables.options import TableOptions


@click.command()
@click.argument("model_file", metavar="MODEL", type=click.Path(path_type=Path))
@click.argument("file", type=click.Path(allow_dash=True, path_type=Path))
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
    from streamhmm.pictures.plot_data import read_story
    from streamhmm.tables.readings import open_for_model

    model = load_model(model_file, interval)
    with (
        progress(f"Decoding {file}") as report,
        open_for_model(model, file, options, report) as table,
    ):
        story = read_story(model, table, label, only)
    with replacing(output) as target:
        save_picture(model, story, target, kind)
    for note in story.notes:
        click.echo(note, err=True)
