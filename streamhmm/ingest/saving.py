"""A feed as it is stored: under its inputs' names, with values as a device would write them.

They come back through the input's own check. So one that an input no longer takes is missing,
and none can reach a kernel as an index.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import replace

from streamhmm.errors import InputError
from streamhmm.ingest.feed import Clock, Feed
from streamhmm.ingest.fields import Field, Values
from streamhmm.ingest.holds import INSTANT, Held, tick_of
from streamhmm.ingest.plan import Plan
from streamhmm.model.inputs import Input

_NUMBER = Input()
_parts = attrgetter(*Feed.__struct_fields__)


class SavedFeed(msgspec.Struct, omit_defaults=True, gc=False):
    feed: Feed  # without what the other fields hold
    held: dict[str, Held] = {}
    counted: list[str] = []  # inputs whose values are counts, and not readings
    last_tick: float | None = None


def save_feed(feed: Feed, plan: Plan) -> SavedFeed:
    saved = SavedFeed(Feed(*_parts(feed)))
    if (clock := feed.clock) is None:
        return saved
    for name, field in plan.fields.items():
        cells, decode = clock.held[field.columns], field.input.decode
        value, gathered = decode([c.value for c in cells]), decode([c.gathered for c in cells])
        saved.held[name] = replace(cells[0], value=value, gathered=gathered)
        saved.counted += [name] * (field.aggregate == "count")
    saved.feed.clock = _with_values(clock, (), None, lambda values: _named(values, plan))
    if clock.next_tick is not None and plan.settings.tick:
        saved.last_tick = (clock.next_tick - 1) * plan.settings.tick
    return saved


def restore_feed(saved: SavedFeed, plan: Plan) -> tuple[Any, ...]:
    """A feed's fields, under any plan: inputs may be reordered, retyped, added or removed."""
    feed, fields, tick = replace(saved.feed, clock=None), plan.fields, plan.settings.tick
    for counter in (feed.counters or {}).values():
        if sorted(counter.inputs) != sorted(fields):
            counter.inputs = list(fields)
    if (clock := saved.feed.clock) is None or not plan.needs_clock:
        return _parts(feed)
    kept = {
        n for n, field in fields.items() if (n in saved.counted) == (field.aggregate == "count")
    }

    def encoded(named: dict[str, Any]) -> Values:
        values: Values = [None] * len(plan.columns)
        for name in kept & named.keys():
            fields[name].put(values, _encoded(fields[name], named[name]))
        return values

    held = [
        cell
        for name, field in fields.items()
        for cell in _cells(field, saved.held.get(name, Held()) if name in kept else Held())
    ]
    next_tick = None
    if saved.last_tick is not None and tick:
        next_tick = tick_of(
            max(saved.last_tick + INSTANT, clock.latest if feed.is_online is not False else 0), tick
        )
    feed.clock = _with_values(clock, tuple(held), next_tick, encoded)
    return _parts(feed)


def _with_values(
    clock: Clock, held: tuple[Held, ...], next_tick: int | None, convert: Callable[[Any], Any]
) -> Clock:
    waiting = [(time, leaves, convert(values)) for time, leaves, values in clock.waiting]
    unvouched = [(arrival, time, convert(values)) for arrival, time, values in clock.unvouched]
    return replace(clock, held=held, next_tick=next_tick, waiting=waiting, unvouched=unvouched)


def _named(values: Any, plan: Plan) -> dict[str, Any]:
    given = {n: f for n, f in plan.fields.items() if values[f.columns.start] is not None}
    return {name: field.input.decode(values[field.columns]) for name, field in given.items()}


def _cells(field: Field, saved: Held) -> list[Held]:
    # A mean of counts need not be a count.
    gathers = _NUMBER if field.aggregate == "mean" and field.input.width == 1 else field.input
    pairs = zip(_encoded(field, saved.value), _encoded(field, saved.gathered, gathers), strict=True)
    until = saved.until
    if saved.time > -math.inf and until > saved.time + field.hold + INSTANT:  # it is shorter now
        until = saved.time + field.hold + INSTANT
    return [
        replace(saved, value=value, gathered=gathered, until=until) for value, gathered in pairs
    ]


def _encoded(field: Field, written: object, input: Input | None = None) -> list[float]:
    valid_range = None if field.aggregate == "count" else field.settings.valid_range
    with suppress(InputError):
        encoded = (input or field.input).encode(written)
        if not valid_range or valid_range[0] <= encoded <= valid_range[1]:
            return encoded if type(encoded) is list else [encoded]
    return [math.nan] * field.input.width
