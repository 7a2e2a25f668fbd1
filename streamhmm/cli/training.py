"""What `fit`, `evaluate` and `init` share: their steps and labels, and a fit in words."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamhmm.cli.progress import progress
from streamhmm.cli.table_options import table_options
from streamhmm.errors import InputError
from streamhmm.tables.options import TableOptions

if TYPE_CHECKING:
    from streamhmm.config.service import Config
    from streamhmm.learning.dataset import Dataset
    from streamhmm.learning.fitting import Fit, Options
    from streamhmm.model.model import Model
    from streamhmm.training.label_ranges import LabelRanges

FILE = click.Path(dir_okay=False, path_type=Path)
_REST = "other"


@dataclass(frozen=True)
class Material:
    files: Sequence[Path]
    options: TableOptions
    label: str | None = None
    ranges: Path | None = None
    otherwise: str | None = None
    config: "Config | None" = None
    decoder: str = ""

    def read(
        self,
        model: "Model | None",
        inputs: Sequence[str] = (),
        symbols: Mapping[str, Sequence[str]] | None = None,
    ) -> "Dataset":
        """Encoded for `model`, or else for a new model with these inputs."""
        from streamhmm.training.from_recordings import gather_recordings
        from streamhmm.training.from_tables import gather_for_model, gather_new
        from streamhmm.training.label_ranges import LabelRanges

        ranges = LabelRanges(self.ranges, self.options, self.otherwise) if self.ranges else None
        if ranges and not self.otherwise and (rest := _rest(ranges, model)):
            ranges.otherwise = rest
            note(f"the ranges name one state, so the rest is {rest!r}; --otherwise changes that")
        timed = bool(model and model.continuous)
        with progress("Reading") as report:
            how = self.files, self.options, self.label, timed or bool(ranges), report
            if self.config:
                gathered = gather_recordings(self.config, self.decoder, model, self.files, report)
            elif model:
                gathered = gather_for_model(model, *how)
            else:
                gathered = gather_new(inputs, symbols or {}, *how)
        for text in gathered.notes:
            note(text)
        return gathered.dataset(ranges, timed)


def _rest(ranges: "LabelRanges", model: "Model | None") -> str | None:
    """Ranges of one state alone teach and test nothing, unless all else is another state."""
    named = {each.state.casefold() for each in ranges.ranges}
    others = [s for s in model.states if s.casefold() not in named] if model else [_REST]
    return others[0] if len(named) == len(others) == 1 else None


ranges_option = click.option(
    "--labels", "ranges", type=FILE, help="A table of time ranges: start, end and state."
)
otherwise_option = click.option(
    "--otherwise", metavar="STATE", help="The label outside every range. Default: none."
)
_FLAGS = (
    click.argument(
        "files", nargs=-1, required=True, type=click.Path(allow_dash=True, path_type=Path)
    ),
    click.option("--label", metavar="COLUMN", help="The true states. An empty cell is unknown."),
    ranges_option,
    otherwise_option,
    click.option(
        "--config", type=FILE, help="For recordings: take the steps that its decoder would."
    ),
    click.option("--decoder", metavar="NAME", help="Which one, if the config has several."),
)


def material_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add FILES and their flags, and pass them to the command as `material: Material`."""

    @functools.wraps(command)
    def with_material(**arguments: Any) -> None:
        keys = "files", "options", "label", "ranges", "otherwise", "config", "decoder"
        material = _checked(*(arguments.pop(key) for key in keys))
        command(material=material, **arguments)

    decorated = table_options(with_material)
    for flag in reversed(_FLAGS):
        decorated = flag(decorated)
    return decorated


def _checked(
    files: Sequence[Path],
    options: TableOptions,
    label: str | None,
    ranges: Path | None,
    otherwise: str | None,
    config_file: Path | None,
    decoder: str | None,
) -> Material:
    from streamhmm.files.config import load_config
    from streamhmm.recordings.recording import is_recording
    from streamhmm.training.from_recordings import decoder_name

    if label and (ranges or config_file):
        raise InputError(
            "--label names a table's column; with --labels or a recording, leave it out"
        )
    if (otherwise and not ranges) or (decoder and not config_file):
        raise InputError("--otherwise goes with --labels, and --decoder with --config")
    for path in files:
        if is_recording(path) != bool(config_file):
            kind = "is not a recording, so leave out" if config_file else "is a recording, so give"
            raise InputError(f"{path}: {kind} --config")
    config = load_config(config_file) if config_file else None
    name = decoder_name(config, decoder) if config else ""
    return Material(files, options, label, ranges, otherwise, config, name)


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def states_wanted(text: str) -> int | str | list[str]:
    """A number, auto, or names."""
    if (word := text.strip().lower()) == "auto":
        return word
    if word.isdecimal() and 1 <= int(word) <= 256:
        return int(word)
    if len(given := names(text)) < 2:
        raise ValueError("should be a number from 1 to 256, auto, or names such as idle,running")
    return given


def fit_material(
    material: Material, data: "Dataset", options: "Options", start: "Model | None" = None
) -> "Fit":
    from streamhmm.learning.fitting import fit_dataset
    from streamhmm.schema import located

    if start is None and options.family != "classifier":
        data = data.measurements_first()
    with located(material.files[0]), progress("Fitting") as report:
        return fit_dataset(data, options, start, report)


def account(fit: "Fit") -> str:
    """How a model came about, for the terminal and for the top of its file."""
    counts = f"{fit.steps:,} steps; sequences: {fit.sequences:,}; labels: {fit.labelled_steps:,}"
    lines = [
        f"Fitted to {counts}",
        f"States: {', '.join(fit.model.states)}",
        f"Emissions: {fit.description}",
        *([f"Chosen from {len(fit.trials)} forms, on held-out stretches"] if fit.trials else []),
        f"Log-likelihood: {fit.log_likelihood:.3f}, with the best start for this data",
        f"As saved, to join a stream midway: {fit.saved_log_likelihood:.3f}",
    ]
    return "\n".join([*lines, *(f"Note: {text}" for text in fit.notes)])


def note(text: str) -> None:
    click.echo(f"Note: {text}", err=True)
