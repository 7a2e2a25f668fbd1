"""Recordings as steps to learn from: the very steps that a decoder would take."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from streamhmm.config.decoder import DecoderConfig, InputConfig
from streamhmm.config.service import Config
from streamhmm.config.setup import DecoderSetup, Setup, Source
from streamhmm.engine import offline
from streamhmm.engine.batch import Rows
from streamhmm.engine.engine import Engine
from streamhmm.engine.outlet import Observer
from streamhmm.errors import InputError, quoted, suggestion
from streamhmm.files.source import OnProgress, source_name
from streamhmm.inference import bank
from streamhmm.ingest.readings import Field
from streamhmm.learning.encoding import MAX_SYMBOLS, input_for
from streamhmm.model.inputs import BinaryInput, Input
from streamhmm.model.model import Model
from streamhmm.protocol.results import Error
from streamhmm.recordings.recording import read_recording
from streamhmm.schema import located
from streamhmm.training.steps import FileSteps, Gathered


def decoder_name(config: Config, wanted: str | None) -> str:
    if wanted is None and len(config.decoders) == 1:
        return next(iter(config.decoders))
    if wanted is None or wanted not in config.decoders:
        problem = "is needed" if wanted is None else f"there is no {quoted(wanted)}"
        raise InputError(f"--decoder: {problem}; {suggestion(wanted or '', config.decoders)}")
    return wanted


def gather_recordings(
    config: Config, name: str, model: Model | None, paths: Sequence[Path], on_progress: OnProgress
) -> Gathered:
    """Encoded for `model`, or else with inputs of the kinds that the readings show."""
    decoder = config.decoders[name]
    model = model or _stand_in(decoder, paths, on_progress)
    setup = Setup.of(config.model_copy(update={"decoders": {name: decoder}}), {name: model})
    gathered = Gathered(model.inputs)
    for path in paths:
        engine, collector, source = Engine(setup), _Collector(), source_name(path)
        engine.outlet.estimates_wanted = False
        engine.observers.append(collector)
        for _ in offline.run(engine, read_recording(path, on_progress)):
            pass
        if collector.first_trouble:
            count = engine.outlet.trouble.total()
            gathered.notes.append(
                f"{source}: trouble with {count} messages, first {collector.first_trouble}"
            )
        if not collector.streams:
            topics = ", ".join(dict.fromkeys(each.topic for each in decoder.inputs.values()))
            cause = f"; {collector.first_trouble}" if collector.first_trouble else ""
            raise InputError(f"{source}: has no readings for {topics}{cause}")
        values, times, opens = map(np.concatenate, zip(*collector.batches, strict=True))
        gathered.files.append(
            FileSteps(source, values, pl.Series(collector.streams), times, None, opens)
        )
    return gathered


class _Collector(Observer):
    def __init__(self) -> None:
        self.streams: list[str] = []
        self.batches: list[tuple[Any, Any, Any]] = []
        self.first_trouble = ""

    def stepped(self, decoder: DecoderSetup, rows: Rows, steps: bank.Filtered) -> None:
        for stream, count in zip(rows.streams, rows.counts, strict=True):
            self.streams += [stream.name] * count
        self.batches.append((rows.values, rows.times, steps.step == 0))

    def reported(self, error: Error) -> None:
        self.first_trouble = self.first_trouble or f"on {quoted(error.topic)}: {error.reason}"


class _Witness(Input):
    """Takes any reading, and remembers the distinct ones."""

    def __init__(self) -> None:
        self.seen: dict[object, None] = {}

    def encode(self, reading: object) -> Any:
        if len(self.seen) <= 2 * MAX_SYMBOLS and isinstance(reading, str | int | float):
            self.seen[reading] = None
        return 0.0


def _stand_in(decoder: DecoderConfig, paths: Sequence[Path], on_progress: OnProgress) -> Model:
    """A model of one state whose inputs are read and gathered as the fitted model's will be."""
    witnesses = {name: _Witness() for name in decoder.inputs}
    sources = [
        Source({name: given}, [Field(given.field, witnesses[name], 0, None, given.where)], 1)
        for name, given in decoder.inputs.items()
    ]
    readers: dict[str, list[Source]] = {}
    for path in paths:
        if not path.is_file():
            raise InputError(f"{source_name(path)}: should be a file, since it is read twice")
        for _, message in read_recording(path, on_progress):
            if message.topic not in readers:
                readers[message.topic] = [each for each in sources if each.takes(message.topic)]
            for source in readers[message.topic]:
                with suppress(InputError):  # the engine will report it
                    list(source.reader.read(message.payload))
    emissions = {}
    for name, witness in witnesses.items():
        with located(f"inputs.{name}"):
            emissions[name] = _any_emission(decoder.inputs[name], list(witness.seen))
    return Model.from_table({"states": ["any"], "transitions": [[1]], "emissions": emissions})


def _any_emission(given: InputConfig, readings: list[object]) -> dict[str, Any]:
    if given.aggregate in (None, "last", "any") and not given.valid_range:
        if symbols := input_for(readings).symbols:
            evenly = np.full((1, len(symbols)), 1 / len(symbols))
            return {"family": "categorical", "symbols": list(symbols), "probabilities": evenly}
        with suppress(InputError):
            if (
                given.aggregate == "any"
                or len({0, 1} & {*map(BinaryInput().encode, readings)}) == 2
            ):
                return {"family": "bernoulli", "probability": [0.5]}
    return {"family": "student_t", "mean": [0], "scale": [1], "df": [1]}
