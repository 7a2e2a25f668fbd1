"""What a recording holds: each topic's fields, and how they report."""

import re
import sys
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamhmm.arrays import Floats
from streamhmm.errors import InputError
from streamhmm.files.source import OnProgress
from streamhmm.formats import ABSENT
from streamhmm.formats.json import parse
from streamhmm.recordings.recording import read_recording
from streamhmm.times import parse_time

MAX_SIGNALS = 10_000
_TIMES_KEPT = 20_000
_TIME_NAMES = re.compile(r"(.*[._])?(t|ts|tst|time|timestamp|date|datetime|last_seen|\w+_at)", re.I)
_DEVICE_NAMES = re.compile(
    r"(.*\.)?(id|mac|name|(dev|device|sensor|node|serial)_?(id|eui|name|number)?)", re.I
)
_MOST_DEVICES = 250  # a byte that counts messages has more values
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
    stamps: "array[float]" = msgspec.field(default_factory=lambda: array("d"))  # by that field
    device_field: str | None = None  # one whose name suggests that it tells devices apart
    devices: list[str] = []  # what it said at each arrival
    latest_by_device: dict[str, Any] = {}

    @property
    def stream_field(self) -> str | None:
        """The field that names a few devices, if they share this topic."""
        count = len(set(self.devices))
        return self.device_field if 1 < count <= min(_MOST_DEVICES, len(self.devices) / 3) else None

    def gaps(self, stamped: bool = False) -> Floats:
        """Seconds between one device's messages, by arrival or by their own times."""
        times = np.array(self.stamps if stamped else self.arrivals)
        if self.stream_field is None:
            return np.diff(times)
        devices = np.array(self.devices, object)
        return np.concatenate([np.diff(times[devices == each]) for each in sorted({*devices})])

    @property
    def name(self) -> str:
        return self.topic if self.field is None else f"{self.topic}#{self.field}"


def survey(recording: Path, on_progress: OnProgress) -> list[Signal]:
    """In the order of topics and fields. A field that holds the time is no signal."""
    signals: dict[tuple[str, str], Signal] = {}
    for now, message in read_recording(recording, on_progress):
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
        naming = [path for path in found if _DEVICE_NAMES.fullmatch(path)]
        for path, values in found.items():
            if path in stamps:
                continue
            if (signal := signals.get((message.topic, path))) is None:
                if len(signals) == MAX_SIGNALS:
                    problem = f"has over {MAX_SIGNALS:,} topics and fields; record fewer"
                    raise InputError(f"{recording}: {problem}")
                signal = Signal(message.topic, path or None, time_field=next(iter(stamps), None))
                others = (name for name in naming if name != path)
                signal.device_field = min(others, key=lambda n: "name" in n.lower(), default=None)
                signals[message.topic, path] = signal
            signal.messages += 1
            device = str(found.get(signal.device_field or "", [""])[-1] if naming else "")
            signal.repeats += values[-1] == signal.latest_by_device.get(device, signal.latest)
            if len(signal.latest_by_device) > _MOST_DEVICES:
                signal.latest_by_device.clear()
            signal.latest_by_device[device] = values[-1]
            signal.batched |= len(values) > 1
            signal.latest = values[-1]
            # A retained message tells nothing of when it was sent.
            if len(signal.arrivals) < _TIMES_KEPT and not message.retain:
                signal.arrivals.append(now)
                signal.devices.append(sys.intern(device))
                if signal.time_field in stamps:
                    signal.stamps.append(stamps[signal.time_field])
    if not signals:
        raise InputError(f"{recording}: holds no readings")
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
