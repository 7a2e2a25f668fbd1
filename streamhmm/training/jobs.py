"""Fitting and scoring, from files to results. Nothing here prints or asks."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from streamhmm.atomic_write import write_text
from streamhmm.config.service import Config
from streamhmm.errors import InputError
from streamhmm.learning.evaluation import Evaluation, evaluate_dataset
from streamhmm.learning.fitting import Fit, Options, fit_dataset
from streamhmm.model.model import Model
from streamhmm.schema import located
from streamhmm.training.files import TrainingFiles


def fit_files(
    files: TrainingFiles,
    options: Options,
    start: Model | None = None,
    inputs: Sequence[str] = (),
    symbols: Mapping[str, Sequence[str]] | None = None,
) -> Fit:
    if fixed := start or files.decoder_config:
        given = {name.casefold() for name in inputs or fixed.inputs}
        if symbols or given != {name.casefold() for name in fixed.inputs}:
            raise InputError(
                f"the inputs are already set ({', '.join(fixed.inputs)}),"
                " so leave out --inputs and --symbols"
            )
    data = files.read(start, inputs, symbols)
    if start is None and options.family != "classifier":
        data = data.measurements_first()
    with located(files.paths[0]), files.progress("Fitting") as report:
        return fit_dataset(data, options, start, report)


def evaluate_files(files: TrainingFiles, model: Model) -> Evaluation:
    data = files.read(model)
    if files.decoder_config and (tick := files.decoder_config.tick):
        model = model.at_interval(tick)
    with located(files.ranges or files.paths[0]):
        return evaluate_dataset(model, data)


def model_destination(files: TrainingFiles, output: Path | None) -> Path | None:
    """Where a fitted model goes, if into a file. Settled before the work, which may be long."""
    if output is None and files.decoder_config and not files.decoder_config.model.exists():
        output = files.decoder_config.model
    if output is None or str(output) == "-":
        return None
    if output.resolve() in [path.resolve() for path in (*files.paths, files.ranges) if path]:
        raise InputError(f"{output}: is also an input; choose another name for the model")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{output.parent}: {error.strerror}") from None
    return output


def model_beside(config_file: Path) -> Path:
    return config_file.with_name(f"{config_file.stem}.model.toml")


def refuse_to_replace(paths: Sequence[Path], recording: Path, force: bool) -> None:
    for path in paths:
        if path.exists() and (not force or (recording.exists() and path.samefile(recording))):
            raise InputError(
                f"{path}: already exists; choose another name with -o, or give --force"
            )


def write_first_decoder(files: TrainingFiles, draft: str, states: Any, config_file: Path) -> Fit:
    """Fit a model for the one decoder of a drafted config, and only then write both."""
    with located("init"):
        config = Config.model_validate(tomllib.loads(draft))
    files = replace(files, config=config, decoder=next(iter(config.decoders)))
    fit = fit_files(files, Options(states=states or (None if files.ranges else 2)))
    fit.model.save(model_beside(config_file), fit.report())
    write_text(config_file, draft)
    return fit
