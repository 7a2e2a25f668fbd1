"""Which topics of a recording say whether a sensor is there: its own, and its gateway's."""

import math
from collections.abc import Iterator, Sequence

from streamhmm.protocol.filters import matches
from streamhmm.protocol.topics import Pattern
from streamhmm.training.survey import Signal

_ENDINGS = ("availability", "LWT", "status", "online", "$state")
_GATEWAYS = ("bridge", "gateway")
_HOMIE_WORDS = ("init", "ready", "disconnected", "sleeping", "lost", "alert")
# By a topic's last level. Elsewhere these words could mean anything.
_MORE_WORDS = {"$state": _HOMIE_WORDS, "online": ("true", "false")}
_GONE = ("offline", "false", "lost", "disconnected")
_LAST_WORDS = 60.0  # seconds for which readings may follow an offline


def availability_topics(
    topic: str, picked: Sequence[Signal], signals: Sequence[Signal]
) -> list[str]:
    """For an input on `topic`, which matches the `picked` signals. The device's own come first."""
    said = {signal.topic: signal for signal in signals if _is_availability(signal)}
    levels, others = topic.split("/"), {signal.topic for signal in signals} - said.keys()
    found = [*_above(levels, said), *_beside(levels, said, others)]
    if base := _zigbee_base(levels, signals):
        # It has both, though a recording may have caught only one.
        own, bridge = f"{topic}/availability", f"{base}/bridge/state"
        if found == [bridge] and picked[0].field and not {"+", "#"} & set(levels):
            found.insert(0, own)
        elif found and bridge not in found:
            found.append(bridge)
    if any(signal.stream_field for signal in picked):  # so {stream} is only part of a name
        found = [each for each in found if Pattern(each).level is None]
    last = max((signal.arrivals[-1] for signal in picked if signal.arrivals), default=-math.inf)
    return [each for each in found if each != topic and not _is_belied(said.get(each), last)]


def _is_availability(signal: Signal) -> bool:
    words = ("online", "offline", *_MORE_WORDS.get(signal.topic.rpartition("/")[2], ()))
    is_read = signal.field in (None, "state", "status", "online")
    return is_read and str(signal.latest).lower() in words


def _is_belied(signal: Signal | None, last_reading: float) -> bool:
    """Readings went on after it said offline, so it is left over, or speaks of something else."""
    if signal is None or str(signal.latest).lower() not in _GONE:
        return False
    return last_reading - (signal.arrivals[-1] if signal.arrivals else -math.inf) > _LAST_WORDS


def _above(levels: list[str], said: dict[str, Signal]) -> Iterator[str]:
    for depth in range(len(levels) - (levels[-1] == "#"), 0, -1):
        for ending in _ENDINGS:
            pattern = Pattern(topic := "/".join([*levels[:depth], ending]))
            seen = [each for each in said if matches(pattern.filter, each)]
            # Of several that no {stream} tells apart, none speaks for all.
            if len(seen) == 1 or (seen and pattern.level is not None):
                yield seen[0] if pattern.level is None else topic
                break


def _beside(levels: list[str], said: dict[str, Signal], others: set[str]) -> Iterator[str]:
    """A neighbour that is called a gateway, unless its topics are those of just another device."""
    for depth in range(1, len(levels)):
        base = "/".join(levels[:depth])
        for name in _GATEWAYS:
            for ending in ("state", *_ENDINGS):
                if (topic := f"{base}/{name}/{ending}") in said:
                    readings = Pattern("/".join([base, name, *levels[depth + 1 :]])).filter
                    is_device = any(matches(readings, each) for each in others) or any(
                        matches(f"{base}/+/{ending}", each) for each in said.keys() - {topic}
                    )
                    if not is_device or (name, ending) == ("bridge", "state"):
                        yield topic
                        return


def _zigbee_base(levels: list[str], signals: Sequence[Signal]) -> str | None:
    """Zigbee2MQTT's base topic, known by its name or by its bridge's topics."""
    topics = {signal.topic for signal in signals}
    for depth in range(1, len(levels)):
        base = "/".join(levels[:depth])
        its_own = {f"{base}/bridge/{ending}" for ending in ("state", "info", "devices")}
        if its_own & topics or levels[depth - 1].startswith("zigbee2mqtt"):
            return base
    return None
