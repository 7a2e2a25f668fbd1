"""Which messages a config takes, as far as that can be told without its models."""

from collections.abc import Iterable

from streamhmm.config.service import Config, ServiceConfig
from streamhmm.config.setup import Setup, Source
from streamhmm.protocol.filters import cover, matches
from streamhmm.protocol.topics import Pattern


class Traffic:
    """Whatever the filters cover, our own output and pings are never part of it."""

    def __init__(
        self, service: ServiceConfig, topics: Iterable[str], sources: Iterable[Source] = ()
    ) -> None:
        self._ours = Setup.of(Config.model_construct(service=service, decoders={}), {})
        self._plain, self._sources = [Pattern(topic).filter for topic in topics], list(sources)
        self.filters = cover([*self._plain, *(source.pattern.filter for source in self._sources)])

    @classmethod
    def of(cls, config: Config) -> "Traffic":
        """Inputs, their availability, and commands."""
        topics, sources = [], []
        for name, decoder in config.decoders.items():
            inputs = decoder.inputs
            topics.append(f"{config.service.topic_prefix}/{name}/+/command")
            topics += [i.availability_topic for i in inputs.values() if i.availability_topic]
            for topic in {input.topic for input in inputs.values()}:
                sharing = {key: input for key, input in inputs.items() if input.topic == topic}
                sources.append(Source(sharing, fields=[], width=0))
        return cls(config.service, topics, sources)

    def takes(self, topic: str) -> bool:
        is_ping = matches(self._ours.topics.ping("+"), topic)
        return not (is_ping or self._ours.is_output(topic)) and (
            any(source.takes(topic) for source in self._sources)
            or any(matches(each, topic) for each in self._plain)
        )
