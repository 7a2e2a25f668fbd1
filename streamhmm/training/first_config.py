"""A decoder's config, drafted from how the picked sensors report."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamhmm.arrays import Floats
from streamhmm.errors import InputError, quoted, suggestion
from streamhmm.model.saving import toml_key, toml_value
from streamhmm.protocol.filters import matches
from streamhmm.protocol.topics import Pattern, as_level
from streamhmm.schema import format_duration
from streamhmm.training.availability_topics import availability_topics
from streamhmm.training.survey import Signal

_PERIODS = (
    0.01,
    0.02,
    0.05,
    0.1,
    0.2,
    0.5,
    1,
    2,
    5,
    10,
    15,
    30,
    60,
    120,
    300,
    600,
    900,
    1800,
    3600,
)
_MOST_TICKS = 500_000  # over the recording
_VAGUE_NAMES = frozenset(
    {"state", "value", "status", "sensor", "events", "up", "+", "#", "{stream}"}
)
_HALF_HOUR, _WIDEST_ZONE = 1800, 14 * 3600


class Pick(NamedTuple):
    topic: str  # may hold wildcards and {stream}
    field: str | None
    signals: list[Signal]


def pick_inputs(requests: Sequence[str], signals: Sequence[Signal]) -> dict[str, Pick]:
    """By input name. A request is [NAME=], then a place in the list, a topic, a field or both."""
    picks: dict[str, Pick] = {}
    for asked in requests:
        named = re.fullmatch(r"([\w-]+)=(.+)", asked.strip())
        pick = _find(named[2] if named else asked.strip(), signals)
        words = [*pick.topic.split("/"), *(pick.field or "").split(".")]
        telling = [word for word in words if word and word.lower() not in _VAGUE_NAMES] or ["value"]
        choices = [named[1]] if named else [telling[-1], "_".join(telling[-2:]), "_".join(telling)]
        if (name := next((each for each in choices if each not in picks), None)) is None:
            raise InputError(f"--pick {quoted(asked)}: needs a name of its own, as in NAME={asked}")
        picks[name] = pick
    return picks


def _find(asked: str, signals: Sequence[Signal]) -> Pick:
    if asked.isdecimal() and 1 <= int(asked) <= len(signals):
        signal = signals[int(asked) - 1]
        return Pick(signal.topic, signal.field, [signal])
    topic, _, field = asked.partition("#")
    filter = Pattern(topic).filter if topic else "#"
    found = [s for s in signals if matches(filter, s.topic) and (not field or s.field == field)]
    if found and topic and len({signal.field for signal in found}) == 1:
        return Pick(topic, found[0].field, found)
    found = found or [s for s in signals if asked in (s.field, (s.field or "").rpartition(".")[2])]
    if len(found) == 1:
        return Pick(found[0].topic, found[0].field, found)
    problem = "could be several" if found else "is not in the recording"
    hint = suggestion(asked, (signal.name for signal in found or signals))
    raise InputError(f"--pick {quoted(asked)}: {problem}; {hint}")


class _Timing(NamedTuple):
    gaps: Floats
    on_change: bool

    @property
    def usual(self) -> float:
        return float(np.median(self.gaps))

    @property
    def is_steady(self) -> bool:
        """By time and not by count, since a sensor that reports changes is mostly silent."""
        return bool(self.gaps[self.gaps < 2.5 * self.usual].sum() > 0.8 * self.gaps.sum())


def _timing(pick: Pick, stamped: bool) -> _Timing:
    gaps = np.concatenate([signal.gaps(stamped) for signal in pick.signals])
    if not (gaps > 0).any():
        raise InputError(f"{pick.signals[0].name}: has too few messages to show how it reports")
    repeats, messages = np.sum([(s.repeats, s.messages) for s in pick.signals], axis=0)
    return _Timing(gaps[gaps > 0], on_change=bool(repeats < 0.05 * messages))


def _has_good_clock(signal: Signal) -> bool:
    if len(signal.stamps) != len(signal.arrivals) or len(signal.stamps) < 2:
        return False
    offset = abs(float(np.median(np.subtract(signal.stamps, signal.arrivals))))
    in_another_zone = 60 < offset < _WIDEST_ZONE and (offset + 60) % _HALF_HOUR < 120
    return not in_another_zone and bool((signal.gaps(stamped=True) > 0).mean() > 0.9)


def draft_config(
    name: str | None,
    picks: Mapping[str, Pick],
    signals: Sequence[Signal],
    model: str,
    broker: str | None,
) -> str:
    """The text of a config with one decoder, by default named after its first input."""
    name = name or as_level(next(iter(picks))).replace("%", "_")
    everything = [signal for pick in picks.values() for signal in pick.signals]
    stamped = all(map(_has_good_clock, everything))
    timings = {input: _timing(pick, stamped) for input, pick in picks.items()}
    together = len({(p.topic, sum(s.messages for s in p.signals)) for p in picks.values()}) == 1
    steady = all(r.is_steady for r in timings.values()) or any(s.batched for s in everything)
    tick = None if together and steady else _tick(list(timings.values()))

    decoder = f"decoders.{toml_key(name)}"
    lines = ["[broker]", _line("url", broker), ""] if broker else []
    lines += [f"[{decoder}]", _line("model", model)]
    if tick:
        why = "readings come at uneven times" if together else "the inputs report apart"
        lines.append(_line("tick", format_duration(tick), f"{why}, so step on a clock"))
    for input, pick in picks.items():
        lines += ["", f"[{decoder}.inputs.{toml_key(input)}]", _line("topic", pick.topic)]
        if pick.field:
            lines.append(_line("field", pick.field))
        if stream_field := next(filter(None, (s.stream_field for s in pick.signals)), None):
            lines.append(_line("stream_field", stream_field, "several devices share the topic"))
        if stamped:
            lines.append(_line("time_field", pick.signals[0].time_field))
        if tick:
            lines.append(_hold(timings[input], tick))
        if topics := availability_topics(pick.topic, pick.signals, signals):
            lines.append(_line("availability_topic", topics, "offline while any says so"))
    return "\n".join(lines) + "\n"


def _tick(timings: Sequence[_Timing]) -> float:
    """As quick as the quickest input, which for an uneven one is its pace in a busy spell."""
    pace = min(r.usual if r.is_steady else float(np.quantile(r.gaps, 0.25)) for r in timings)
    pace = max(pace, max(float(r.gaps.sum()) for r in timings) / _MOST_TICKS)
    return min(_PERIODS, key=lambda period: abs(math.log(period / pace)))


def _hold(timing: _Timing, tick: float) -> str:
    if timing.on_change and not timing.is_steady:
        return _line("hold", "forever", "it reports only changes, so silence means no change")
    silence = 3 * timing.usual if timing.is_steady else 1.5 * float(timing.gaps.max())
    hold = next((p for p in _PERIODS if p >= max(tick, silence)), math.ceil(silence / 3600) * 3600)
    return _line("hold", format_duration(hold), "after a longer silence, it counts as missing")


def _line(key: str, value: object, why: str = "") -> str:
    return f"{key} = {toml_value(value)}" + (f"  # {why}" if why else "")
