"""The files that a model is fitted to or scored on: tables or recordings, and their labels."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from streamhmm.config.decoder import DecoderConfig
from streamhmm.config.service import Config
from streamhmm.errors import InputError
from streamhmm.files.config import load_config
from streamhmm.files.source import OnProgress
from streamhmm.learning.dataset import Dataset
from streamhmm.model.model import Model
from streamhmm.recordings.recording import is_recording
from streamhmm.tables.options import TableOptions
from streamhmm.training.from_recordings import decoder_name, gather_recordings
from streamhmm.training.from_tables import TableFiles
from streamhmm.training.label_ranges import LabelRanges

_REST = "other"


@dataclass(frozen=True)
class TrainingFiles:
    paths: Sequence[Path]
    options: TableOptions = field(default_factory=TableOptions)
    label: str | None = None  # a table's column of true states
    ranges: Path | None = None  # or a table of time ranges
    otherwise: str | None = None  # the label outside those
    config: Config | None = None  # for recordings, with the name of one of its decoders
    decoder: str = ""
    # Is entered for each stage of the work, such as "Reading", and gives what to report to.
    progress: Callable[[str], AbstractContextManager[OnProgress]] = field(
        default=lambda _: nullcontext(lambda _: None)
    )
    on_note: Callable[[str], None] = field(default=lambda _: None)

    def checked(self, config_file: Path | None, decoder: str | None) -> Self:
        """With the config that recordings need. Raises unless all that was given goes together."""
        if self.label and (self.ranges or config_file):
            raise InputError(
                "--label names a table's column; with --labels or a recording, leave it out"
            )
        if (self.otherwise and not self.ranges) or (decoder and not config_file):
            raise InputError("--otherwise goes with --labels, and --decoder with --config")
        for path in self.paths:
            if config_file and not is_recording(path):
                raise InputError(f"{path}: is not a recording, so leave out --config")
            if not config_file and is_recording(path):
                raise InputError(f"{path}: is a recording, so give --config")
        if config_file is None:
            return self
        config = load_config(config_file)
        return replace(self, config=config, decoder=decoder_name(config, decoder))

    @property
    def decoder_config(self) -> DecoderConfig | None:
        return self.config.decoders[self.decoder] if self.config else None

    def read(
        self,
        model: Model | None,
        inputs: Sequence[str] = (),
        symbols: Mapping[str, Sequence[str]] | None = None,
    ) -> Dataset:
        """Encoded for `model`, or else for a new model with these inputs."""
        ranges = LabelRanges(self.ranges, self.options, self.otherwise) if self.ranges else None
        if ranges and not self.otherwise and (rest := _rest(ranges, model)):
            ranges.otherwise = rest
            self.on_note(
                f"the ranges name one state, so the rest is {rest!r}; --otherwise changes that"
            )
        timed = bool(model and model.continuous)
        with self.progress("Reading") as report:
            tables = TableFiles(self.paths, self.options, self.label, timed or bool(ranges), report)
            if self.config:
                gathered = gather_recordings(self.config, self.decoder, model, self.paths, report)
            elif model:
                gathered = tables.for_model(model)
            else:
                gathered = tables.for_inputs(inputs, symbols or {})
        for text in gathered.notes:
            self.on_note(text)
        return gathered.dataset(ranges, timed)


def _rest(ranges: LabelRanges, model: Model | None) -> str | None:
    """Ranges of one state alone teach and test nothing, unless all else is another state."""
    named = {each.state.casefold() for each in ranges.ranges}
    others = [s for s in model.states if s.casefold() not in named] if model else [_REST]
    return others[0] if len(named) == len(others) == 1 else None
