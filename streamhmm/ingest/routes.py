"""What each topic is to us: a reading, a device's availability, a command, or nothing."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from streamhmm.errors import InputError
from streamhmm.protocol.filters import cover, matches
from streamhmm.protocol.home_assistant import Discovery
from streamhmm.protocol.topics import PING_STREAM, Pattern, Topics
from streamhmm.schema import located
from streamhmm.settings import DecoderSettings, InputSettings, Settings
from streamhmm.times import parse_zone


class Source:
    """The inputs of one decoder that share a topic, and so make one step from one message."""

    def __init__(self, inputs: Mapping[str, InputSettings]) -> None:
        self.inputs = inputs
        self.topic: str = self._shared("topic")
        self.pattern = Pattern(self.topic)
        self.format: str = self._shared("format") or "json"
        self.time_field: str | None = self._shared("time_field")
        self.id_field: str | None = self._shared("id_field")
        self.stream_fields: list[str] = self._shared("stream_field") or []
        self.zone = parse_zone(name) if (name := self._shared("timezone")) else None
        self.names_streams = self.pattern.level is not None or bool(self.stream_fields)
        self._excluded = [Pattern(topic).filter for i in inputs.values() for topic in i.exclude]

    def _shared(self, key: str) -> Any:
        """A setting of the whole message, which one input may give for all."""
        given = {name: value for name, i in self.inputs.items() if (value := getattr(i, key))}
        if len({str(value) for value in given.values()}) > 1:
            raise InputError(
                f"inputs {', '.join(given)} share a topic, so they need the same {key}"
            )
        return next(iter(given.values()), None)

    def takes(self, topic: str) -> bool:
        excluded = any(matches(unwanted, topic) for unwanted in self._excluded)
        return matches(self.pattern.filter, topic) and not excluded


class Route(NamedTuple):
    kind: Literal["reading", "availability", "command", "birth"]
    decoder: str = ""
    pattern: str = ""  # the topic as the config has it
    level: str | None = None  # the stream that the topic names


class Routes:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.topics = settings, Topics(settings.topic_prefix)
        prefix = settings.discovery_prefix
        self.discovery = Discovery(prefix, self.topics) if prefix else None
        self.sources: dict[str, list[Source]] = {}
        self.availability: dict[str, dict[str, Pattern]] = {}
        for name, decoder in settings.decoders.items():
            with located(f"decoders.{name}"):
                self.sources[name] = self._sources(decoder)
            said = (topic for each in decoder.inputs.values() for topic in each.availability_topic)
            self.availability[name] = {topic: Pattern(topic) for topic in said}

    def _sources(self, decoder: DecoderSettings) -> list[Source]:
        by_topic: dict[str, dict[str, InputSettings]] = {}
        for name, input in decoder.inputs.items():
            if self.topics.is_ours(input.topic):
                raise InputError(f"{input.topic} is our own output, which is never decoded")
            by_topic.setdefault(input.topic, {})[name] = input
        sources = list(map(Source, by_topic.values()))
        if len({source.names_streams for source in sources}) > 1:
            raise InputError(
                "inputs: either all or none should name a stream, with {stream} or stream_field;"
                " otherwise their readings never meet"
            )
        return sources

    def patterns(self, decoder: str) -> list[Pattern]:
        """What devices and users send to a decoder."""
        command = Pattern(self.topics.of(decoder, "{stream}", "command"))
        sources = (source.pattern for source in self.sources[decoder])
        return [*sources, *self.availability[decoder].values(), command]

    def input_filters(self, *more: str) -> list[str]:
        """Those of all decoders, with no overlap."""
        return cover([*more, *(p.filter for name in self.sources for p in self.patterns(name))])

    def subscriptions(self) -> list[str]:
        return self.input_filters(*([self.discovery.birth] if self.discovery else []))

    def is_own_traffic(self, topic: str) -> bool:
        """Whether this is our output, or a ping."""
        if (parts := self.topics.split(topic)) is not None:
            return parts[2] != "command" or parts[1].startswith(PING_STREAM)
        return self.topics.is_ours(topic) or bool(self.discovery and self.discovery.is_ours(topic))

    def is_input(self, topic: str, filters: Iterable[str] = ()) -> bool:
        """Whether it is for a decoder, or matches one of `filters`."""
        is_wanted = any(route.decoder for route in self.find(topic))
        return (
            is_wanted or any(matches(each, topic) for each in filters)
        ) and not self.is_own_traffic(topic)

    def find(self, topic: str) -> Iterator[Route]:
        if (ours := self.topics.split(topic)) is not None:
            decoder, stream, kind = ours
            if kind == "command" and decoder in self.sources:
                yield Route("command", decoder, level=stream)
        elif not self.is_own_traffic(topic):
            if is_birth := self.discovery is not None and topic == self.discovery.birth:
                yield Route("birth")
            for name, sources in self.sources.items():
                yield from [
                    Route("availability", name, text, pattern.stream_of(topic))
                    for text, pattern in self.availability[name].items()
                    if matches(pattern.filter, topic)
                ] or [
                    Route("reading", name, source.topic, source.pattern.stream_of(topic))
                    for source in sources
                    if source.takes(topic) and not is_birth
                ]
