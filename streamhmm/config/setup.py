"""Settings joined to their models: all that decides what the engine does."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import msgspec

from streamhmm.config.service import Config
from streamhmm.errors import InputError, suggestion
from streamhmm.ingest.plan import Plan
from streamhmm.ingest.routes import Routes
from streamhmm.model.model import Model
from streamhmm.schema import located
from streamhmm.settings import DecoderSettings, Settings


class SavedSetup(msgspec.Struct):
    settings: Settings
    models: dict[str, dict[str, Any]]  # as in their files


class DecoderSetup:
    def __init__(self, routes: Routes, name: str, written: Model) -> None:
        self.name, self.written = name, written
        self.settings, self.sources = routes.settings.decoders[name], routes.sources[name]
        self.model = written.at_interval(self.settings.tick) if self.settings.tick else written
        if self.settings.forecast and self.model.continuous:
            raise InputError("forecast: counts steps, so a continuous-time model needs a tick")
        self.plan = Plan(routes, name, self.model.inputs)

    @cached_property
    def table(self) -> dict[str, Any]:
        return self.written.to_table()

    def has_model_of(self, other: "DecoderSetup") -> bool:
        return (self.table, self.settings.tick) == (other.table, other.settings.tick)

    def is_same_as(self, other: "DecoderSetup") -> bool:
        """To the order of the inputs, which can change how sums are rounded."""
        same_order = list(self.model.inputs) == list(other.model.inputs)
        return same_order and self.settings == other.settings and self.has_model_of(other)


class Setup:
    def __init__(self, settings: Settings, models: Mapping[str, Model]) -> None:
        """`models` has one for each decoder, by the decoder's name."""
        for name, decoder in settings.decoders.items():
            with located(f"decoders.{name}"):
                _order_inputs(decoder, models[name])
        self.settings, self.routes = settings, Routes(settings)
        self.topics, self.discovery = self.routes.topics, self.routes.discovery
        self.decoders: dict[str, DecoderSetup] = {}
        for name in settings.decoders:
            with located(f"decoders.{name}"):
                self.decoders[name] = DecoderSetup(self.routes, name, models[name])

    @classmethod
    def of(cls, config: Config, models: Mapping[str, Model]) -> Self:
        return cls(config.settings(), models)

    @classmethod
    def restore(cls, saved: SavedSetup) -> Self:
        return cls(saved.settings, {n: Model.from_table(t) for n, t in saved.models.items()})

    def save(self) -> SavedSetup:
        return SavedSetup(self.settings, {name: d.table for name, d in self.decoders.items()})


def _order_inputs(decoder: DecoderSettings, model: Model) -> None:
    for name in decoder.inputs:
        if name not in model.inputs:
            hint = suggestion(name, model.inputs)
            raise InputError(f"inputs.{name}: the model has no such input; {hint}")
    for name in model.inputs:
        if name not in decoder.inputs:
            raise InputError(f"inputs.{name}: is missing; the model has this input")
    decoder.inputs = {name: decoder.inputs[name] for name in model.inputs}
