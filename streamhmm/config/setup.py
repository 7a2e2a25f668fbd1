"""A config joined to its models: all that decides what the engine does."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from streamhmm.config.decoder import Aggregate, DecoderConfig, InputConfig
from streamhmm.config.service import Config
from streamhmm.errors import InputError, suggestion
from streamhmm.ingest.readings import Field, Reader
from streamhmm.model.inputs import Input
from streamhmm.model.model import Model
from streamhmm.protocol.filters import cover, matches
from streamhmm.protocol.home_assistant import Discovery
from streamhmm.protocol.topics import Pattern, Topics
from streamhmm.schema import located
from streamhmm.times import parse_zone


class Column(NamedTuple):
    """How one of the model's columns is kept between ticks."""

    hold: float
    aggregate: Aggregate
    on: float | None


class Source:
    """The inputs of one decoder that share a topic, and so make one step from one message."""

    def __init__(self, inputs: Mapping[str, InputConfig], fields: list[Field], width: int) -> None:
        self.inputs = inputs
        self.topic: str = self._shared("topic")
        self.pattern = Pattern(self.topic)
        self.time_field: str | None = self._shared("time_field")
        self.id_field: str | None = self._shared("id_field")
        self.stream_fields: list[str] = self._shared("stream_field") or []
        self.zone = parse_zone(name) if (name := self._shared("timezone")) else None
        self.reader = Reader(fields, width, self.time_field, self.id_field, self.stream_fields)
        self._excluded = [Pattern(topic).filter for i in inputs.values() for topic in i.exclude]

    def _shared(self, key: str) -> Any:
        """A setting of the whole message, which one input may give for all."""
        given = {name: value for name, i in self.inputs.items() if (value := getattr(i, key))}
        if len({str(value) for value in given.values()}) > 1:
            raise InputError(
                f"inputs {', '.join(given)} share a topic, so they need the same {key}"
            )
        return next(iter(given.values()), None)

    @property
    def names_streams(self) -> bool:
        return self.pattern.level is not None or bool(self.stream_fields)

    def takes(self, topic: str) -> bool:
        excluded = any(matches(unwanted, topic) for unwanted in self._excluded)
        return matches(self.pattern.filter, topic) and not excluded


class DecoderSetup:
    def __init__(self, name: str, config: DecoderConfig, written: Model) -> None:
        self.name, self.config, self.written = name, config, written
        self.model = written.at_interval(config.tick) if config.tick else written
        self._check_names()
        if config.forecast and self.model.continuous:
            raise InputError("forecast: counts steps, so a continuous-time model needs a tick")

        self.columns: list[Column] = []
        self.availability: dict[str, list[int]] = {}  # the columns that each topic speaks for
        by_topic: dict[str, dict[str, Field]] = {}
        for input_name, input in self.model.inputs.items():
            given, first = config.inputs[input_name], len(self.columns)
            with located(f"inputs.{input_name}"):
                aggregate = _aggregate(given, input)
            self.columns += [Column(given.hold or 0.0, aggregate, input.on)] * input.width
            field = Field(
                given.field, input, first, given.valid_range, given.where, aggregate == "count"
            )
            by_topic.setdefault(given.topic, {})[input_name] = field
            if given.availability_topic:
                columns = self.availability.setdefault(given.availability_topic, [])
                columns += range(first, len(self.columns))
        self.sources = [
            Source(
                {name: config.inputs[name] for name in fields}, [*fields.values()], self.model.width
            )
            for fields in by_topic.values()
        ]
        if len({source.names_streams for source in self.sources}) > 1:
            raise InputError(
                "inputs: either all or none should name a stream, with {stream} or stream_field;"
                " otherwise their readings never meet"
            )

    def _check_names(self) -> None:
        known = self.model.inputs
        for name in self.config.inputs:
            if name not in known:
                raise InputError(
                    f"inputs.{name}: the model has no such input; {suggestion(name, known)}"
                )
        for name in known:
            if name not in self.config.inputs:
                raise InputError(f"inputs.{name}: is missing; the model has this input")

    @cached_property
    def table(self) -> dict[str, Any]:
        config = self.config.model_dump(exclude_none=True, exclude={"model", "learn"})
        return {"config": config, "model": self.written.to_table()}


def _aggregate(given: InputConfig, input: Input) -> Aggregate:
    is_number = input.symbols is None and input.width == 1
    if given.valid_range and not is_number:
        raise InputError("valid_range: applies only to numbers")
    suits = {
        "last": True,
        "any": input.on is not None,
        "max": is_number,
        "mean": input.symbols is None and input.on is None,
        "count": is_number and input.on is None,
    }
    if given.aggregate and not suits[given.aggregate]:
        choices = ", ".join(name for name, suitable in suits.items() if suitable)
        raise InputError(f"aggregate: {given.aggregate} does not suit this input; use {choices}")
    return given.aggregate or ("last" if input.on is None else "any")


@dataclass(frozen=True, eq=False)
class Setup:
    decoders: Mapping[str, DecoderSetup]
    topics: Topics
    max_streams: int
    discovery: Discovery | None = None

    @classmethod
    def of(cls, config: Config, models: Mapping[str, Model]) -> "Setup":
        """`models` has one for each decoder, by the decoder's name."""
        service, topics, decoders = config.service, Topics(config.service.topic_prefix), {}
        for name, decoder in config.decoders.items():
            with located(f"decoders.{name}"):
                decoders[name] = DecoderSetup(name, decoder, models[name])
                for source in decoders[name].sources:
                    if topics.is_ours(source.topic):
                        raise InputError(
                            f"{source.topic} is our own output, which is never decoded"
                        )
        discovery = Discovery(service.discovery_prefix, topics) if service.home_assistant else None
        return cls(decoders, topics, service.max_streams, discovery)

    def to_table(self) -> dict[str, Any]:
        """Plain values with no secrets, from which `from_table` makes the same setup."""
        service: dict[str, Any] = {
            "topic_prefix": self.topics.prefix,
            "max_streams": self.max_streams,
        }
        if self.discovery:
            service |= {"home_assistant": True, "discovery_prefix": self.discovery.prefix}
        return {"service": service, "decoders": {n: d.table for n, d in self.decoders.items()}}

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> "Setup":
        stored = table["decoders"].items()
        decoders = {name: each["config"] | {"model": ""} for name, each in stored}
        config = Config.model_validate({"service": table["service"], "decoders": decoders})
        return cls.of(config, {name: Model.from_table(each["model"]) for name, each in stored})

    def input_filters(self) -> list[str]:
        """What devices and users send us, with no overlap."""
        return cover(self._inputs())

    def subscriptions(self) -> list[str]:
        return cover([*self._inputs(), *([self.discovery.birth] if self.discovery else [])])

    def _inputs(self) -> Iterator[str]:
        for name, decoder in self.decoders.items():
            yield from (source.pattern.filter for source in decoder.sources)
            yield from (Pattern(topic).filter for topic in decoder.availability)
            yield self.topics.of(name, "+", "command")

    def is_output(self, topic: str) -> bool:
        """Whether we publish on this topic ourselves."""
        if (parts := self.topics.split(topic)) is not None:
            return parts[2] != "command"
        return self.topics.is_ours(topic) or bool(self.discovery and self.discovery.is_ours(topic))
