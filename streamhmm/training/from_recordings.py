"""Recordings as steps to learn from: the very steps that a decoder would take."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from msgspec.structs import replace

from streamhmm.arrays import Floats
from streamhmm.config.service import Config
from streamhmm.config.setup import Setup
from streamhmm.errors import InputError, quoted, suggestion
from streamhmm.files.source import OnProgress, source_name
from streamhmm.ingest.dispatcher import Dispatcher
from streamhmm.ingest.feed import Feed, Feeds
from streamhmm.ingest.fields import Field
from streamhmm.ingest.plan import Plan
from streamhmm.ingest.present import Present
from streamhmm.ingest.readings import PayloadReader
from streamhmm.ingest.recorded import turns
from streamhmm.ingest.routes import Routes
from streamhmm.ingest.stepper import Stepper
from streamhmm.ingest.steps import Sink, Steps
from streamhmm.learning.encoding import MAX_SYMBOLS, input_for
from streamhmm.model.inputs import BinaryInput, Input
from streamhmm.model.model import Model
from streamhmm.recordings.recording import read_recording
from streamhmm.schema import located
from streamhmm.settings import InputSettings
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
    if model is not None:
        plan, routes = (
            (setup := Setup(config.settings(name), {name: model})).decoders[name].plan,
            setup.routes,
        )
    else:
        routes = Routes(config.settings(name))
        inputs = _inputs_shown(routes, name, paths, on_progress)
        with located(f"decoders.{name}"):
            plan = Plan(routes, name, inputs)
    gathered = Gathered({key: field.input for key, field in plan.fields.items()})
    for path in paths:
        collector, present, source = _Collector(), Present(), source_name(path)
        dispatcher = Dispatcher(
            routes, {name: Stepper(plan, Feeds(Feed), collector, present)}, present
        )
        for turn in turns(dispatcher, read_recording(path, on_progress)):
            dispatcher.process(turn)
        if collector.troubles:
            trouble = f"{collector.troubles} messages, first {collector.first_trouble}"
            gathered.notes.append(f"{source}: trouble with {trouble}")
        if not collector.streams:
            topics = ", ".join(each.topic for each in plan.sources)
            cause = f"; {collector.first_trouble}" if collector.first_trouble else ""
            raise InputError(f"{source}: has no readings for {topics}{cause}")
        values, times = map(np.concatenate, zip(*collector.batches, strict=True))
        opens = np.isin(np.arange(len(times)), collector.openings)
        gathered.files.append(
            FileSteps(source, values, pl.Series(collector.streams), times, None, opens)
        )
    return gathered


class _Collector(Sink):
    def __init__(self) -> None:
        self.streams: list[str] = []
        self.batches: list[tuple[Floats, Floats]] = []
        self.openings: list[int] = []  # rows that start a stream's later episodes
        self.troubles, self.first_trouble = 0, ""
        self._ended: set[str] = set()

    def take(self, steps: Steps) -> None:
        for feed, count in zip(steps.streams, steps.counts, strict=True):
            if feed.name in self._ended:
                self._ended.remove(feed.name)
                self.openings.append(len(self.streams))
            self.streams += [feed.name] * count
        self.batches.append((steps.values, steps.times))

    def end_episode(self, feed: Feed) -> None:
        self._ended.add(feed.name)

    def report(self, topic: str, kind: str, reason: str) -> None:
        self.troubles += 1
        self.first_trouble = self.first_trouble or f"on {quoted(topic)}: {reason}"


def _inputs_shown(
    routes: Routes, decoder: str, paths: Sequence[Path], on_progress: OnProgress
) -> dict[str, Input]:
    """The kind of each input, going by its distinct readings as they are written."""
    settings = routes.settings.decoders[decoder].inputs
    fields = {
        name: Field(replace(given, aggregate=None), Input(), 0) for name, given in settings.items()
    }
    readers = {each.topic: PayloadReader(each, fields) for each in routes.sources[decoder]}
    seen: dict[str, dict[object, None]] = {name: {} for name in settings}

    @cache
    def readers_of(topic: str) -> list[PayloadReader]:
        return [readers[each.pattern] for each in routes.find(topic) if each.kind == "reading"]

    for path in paths:
        if not path.is_file():
            raise InputError(f"{source_name(path)}: should be a file, since it is read twice")
        for _, message in read_recording(path, on_progress):
            for reader in readers_of(message.topic):
                with suppress(InputError):  # the second pass will report it
                    for cells, _ in reader.as_written(message.payload):
                        for name, cell in zip(reader.source.inputs, cells, strict=False):
                            if len(seen[name]) <= 2 * MAX_SYMBOLS and isinstance(
                                cell, str | int | float
                            ):
                                seen[name][cell] = None
    inputs = {}
    for name, given in settings.items():
        with located(f"inputs.{name}"):
            inputs[name] = _input_of(given, list(seen[name]))
    return inputs


def _input_of(given: InputSettings, readings: list[object]) -> Input:
    if given.aggregate in (None, "last", "any") and not given.valid_range:
        if (input := input_for(readings)).symbols:
            return input
        with suppress(InputError):
            if given.aggregate == "any" or {0, 1} <= {*map(BinaryInput().encode, readings)}:
                return BinaryInput()
    return Input()
