"""What a recording holds: each topic's fields, and how they report."""

import re
from array import array
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from streamhmm.errors import InputError
from streamhmm.wire.documents import ABSENT, parse
from streamhmm.wire.messages import Incoming
from streamhmm.wire.times import parse_time

MAX_SIGNALS = 10_000
_TIMES_KEPT = 20_000
_TIME_NAMES = re.compile(r"(.*[._])?(t|ts|tst|time|timestamp|date|datetime|last_seen|\w+_at)", re.I)
_YEAR_2000 = 946_684_800  # an earlier time is an uptime, or a clock that was never set


class Signal(msgspec.Struct):
    """One field of one topic."""

    topic: str
    field: str | None  # None: the whole payload
    messages: int = 0
    repeats: int = 0  # messages that said what the one before had
    batched: bool = False
    latest: Any = ABSENT
    arrivals: "array[float]" = msgspec.field(default_factory=lambda: array("d"))
    time_field: str | None = None
    stamps: "array[float]" = msgspec.field(
        default_factory=lambda: array("d")
    )  # what that field said

    @property
    def name(self) -> str:
        return self.topic if self.field is None else f"{self.topic}#{self.field}"


def survey(recording: Iterable[tuple[float, Incoming]]) -> list[Signal]:
    """In the order of topics and fields. A field that holds the time is no signal."""
    signals: dict[tuple[str, str], Signal] = {}
    for now, message in recording:
        found: dict[str, list[Any]] = {}
        try:
            for path, value in _leaves(parse(message.payload), ""):
                found.setdefault(path, []).append(value)
        except InputError:
            continue
        stamps = {
            path: stamp
            for path, values in found.items()
            if _TIME_NAMES.fullmatch(path) and (stamp := _time(values[-1], now))
        }
        for path, values in found.items():
            if path in stamps:
                continue
            if (signal := signals.get((message.topic, path))) is None:
                if len(signals) == MAX_SIGNALS:
                    raise InputError(f"has over {MAX_SIGNALS:,} topics and fields; record fewer")
                signal = Signal(message.topic, path or None, time_field=next(iter(stamps), None))
                signals[message.topic, path] = signal
            signal.messages += 1
            signal.repeats += values[-1] == signal.latest
            signal.batched |= len(values) > 1
            signal.latest = values[-1]
            # A retained message tells nothing of when it was sent.
            if len(signal.arrivals) < _TIMES_KEPT and not message.retain:
                signal.arrivals.append(now)
                if signal.time_field in stamps:
                    signal.stamps.append(stamps[signal.time_field])
    return [signals[key] for key in sorted(signals)]


def _leaves(document: Any, path: str) -> Iterator[tuple[str, Any]]:
    if type(document) is dict:
        for key, value in document.items():
            yield from _leaves(value, f"{path}.{key}" if path else key)
    elif type(document) is list:
        for value in document:
            yield from _leaves(value, path)
    elif document is not ABSENT:
        yield path, document


def _time(value: object, near: float) -> float | None:
    try:
        seconds = parse_time(value, None, near)
    except InputError:
        return None
    return seconds if seconds > _YEAR_2000 else None
