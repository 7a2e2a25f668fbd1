"""Prometheus metrics. They are read off the engines at each scrape, so decoding pays nothing."""

from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamhmm.runner.service_state import ServiceState

Tally = Counter[tuple[str, str]]  # by decoder and kind

_OF_HEALTH = {
    "received": ("messages_received", "MQTT messages taken from the broker."),
    "published": ("messages_published", "Results handed to the connection."),
    "redelivered": ("messages_redelivered", "Messages that the broker sent twice, used once."),
    "dropped_by_broker": ("broker_dropped", "Readings that the broker is known to have dropped."),
    "refused_by_broker": ("broker_refused", "Results that the broker refused."),
    "estimates_replaced": ("estimates_replaced", "Estimates that gave way to a newer one."),
    "sessions_lost": ("broker_sessions_lost", "Times that the broker had forgotten our session."),
    "connections": ("broker_connections", "Connections made to the broker."),
}
_BY_DECODER = {
    "steps": ("steps", "Steps decoded."),
    "impossible": ("impossible_steps", "Steps whose reading was impossible under the model."),
    "forced": ("forced_steps", "Steps published as a guess, because their window was full."),
    "episodes": ("episodes", "Episodes that have ended."),
    "duplicates": ("duplicate_readings", "Readings recognised as repeats, and left out."),
    "gaps": ("missed_readings", "Readings that never came, going by id_field."),
}
_TROUBLE_KINDS = ("invalid", "late", "time", "offline", "max_streams", "internal")


class _Totals:
    """A sum of tallies that never falls, although a cluster's engines come and go."""

    def __init__(self) -> None:
        self._present: dict[int, Tally] = {}
        self._departed = Tally()

    def of(self, tallies: list[Tally]) -> Tally:
        before, self._present = self._present, {id(tally): tally for tally in tallies}
        for key in before.keys() - self._present.keys():
            self._departed += before[key]
        return sum(self._present.values(), self._departed)


class Metrics(Collector):
    def __init__(self, service: ServiceState) -> None:
        self._service, self._version = service, version("streamhmm")
        self._counts, self._trouble = _Totals(), _Totals()
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(namespace="streamhmm", registry=self.registry)

    def counts(self) -> Tally:
        return self._counts.of([engine.results.counts for engine in self._service.engines])

    def trouble(self) -> Tally:
        return self._trouble.of([engine.results.trouble for engine in self._service.engines])

    def streams(self) -> Tally:
        """Streams by decoder and by where they are: in `memory`, or idle in the `store`."""
        found = Tally()
        for engine in self._service.engines:
            for name, runtime in engine.runtimes.items():
                found[name, "memory"] += len(runtime.streams.live)
                found[name, "store"] += len(runtime.streams.archived)
        return found

    def collect(self) -> Iterator[Metric]:
        yield from self._of_service()
        yield from self._of_decoders()

    def _of_service(self) -> Iterator[Metric]:
        service = self._service
        info = GaugeMetricFamily("streamhmm_info", "The running version.", labels=["version"])
        info.add_metric([self._version], 1)
        yield info
        for name, meaning, value in (
            ("healthy", "1 while the store can be written.", service.health.is_healthy),
            ("ready", "1 while healthy, connected and subscribed.", service.health.is_ready),
            (
                "reload_failed",
                "1 if the last reload was refused.",
                bool(service.health.reload_problem),
            ),
            ("max_streams", "The limit on streams.", service.setup.settings.max_streams),
        ):
            yield GaugeMetricFamily(f"streamhmm_{name}", meaning, value)
        for attribute, (name, meaning) in _OF_HEALTH.items():
            yield CounterMetricFamily(
                f"streamhmm_{name}", meaning, getattr(service.health, attribute)
            )

    def _of_decoders(self) -> Iterator[Metric]:
        # Every series exists from the start, or `increase` would miss its first event.
        decoders = self._service.setup.decoders
        counts, trouble, streams = self.counts(), self.trouble(), self.streams()
        for kind, (name, meaning) in _BY_DECODER.items():
            counter = CounterMetricFamily(f"streamhmm_{name}", meaning, labels=["decoder"])
            for decoder in decoders:
                counter.add_metric([decoder], counts[decoder, kind])
            yield counter

        errors = CounterMetricFamily(
            "streamhmm_errors", "Messages that were rejected or late.", labels=["decoder", "kind"]
        )
        places = GaugeMetricFamily(
            "streamhmm_streams",
            "Streams in memory, or idle in the store.",
            labels=["decoder", "place"],
        )
        for decoder in decoders:
            for kind in sorted({*_TROUBLE_KINDS, *(kind for _, kind in trouble)}):
                errors.add_metric([decoder, kind], trouble[decoder, kind])
            for place in ("memory", "store"):
                places.add_metric([decoder, place], streams[decoder, place])
        yield from (errors, places)
