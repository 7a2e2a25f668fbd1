"""A feed as it is stored: under its inputs' names, with values as a device would write them.

They come back through the input's own check. So one that an input no longer takes is missing,
and none can reach a kernel as an index.
"""

import math
from contextlib import suppress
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


class SavedFeed(msgspec.Struct, omit_defaults=True, gc=False):
    feed: Feed  # without what the other fields hold
    held: dict[str, Held] = {}
    counted: list[str] = []  # inputs whose values are counts, and not readings
    last_tick: float | None = None


def save_feed(feed: Feed, plan: Plan) -> SavedFeed:
    saved = SavedFeed(Feed(feed.name, None, feed.seen, feed.counters, feed.offline))
    if (clock := feed.clock) is None:
        return saved
    for name, field in plan.fields.items():
        cells, decode = clock.held[field.columns], field.input.decode
        value, gathered = decode([c.value for c in cells]), decode([c.gathered for c in cells])
        saved.held[name] = replace(cells[0], value=value, gathered=gathered)
        saved.counted += [name] * (field.aggregate == "count")
    waiting = [(time, leaves, _named(values, plan)) for time, leaves, values in clock.waiting]
    saved.feed.clock = replace(clock, held=(), waiting=waiting, next_tick=None)
    if clock.next_tick is not None and plan.settings.tick:
        saved.last_tick = (clock.next_tick - 1) * plan.settings.tick
    return saved


def restore_feed(feed: Feed, saved: SavedFeed, plan: Plan) -> None:
    """Under any plan: inputs may have been reordered, retyped, added or removed."""
    feed.seen, feed.counters, feed.offline = (
        saved.feed.seen,
        saved.feed.counters,
        saved.feed.offline,
    )
    for counter in (feed.counters or {}).values():
        if sorted(counter.inputs) != sorted(plan.fields):
            counter.inputs = list(plan.fields)
    if saved.feed.clock is None or not plan.needs_clock:
        return
    kept = {
        n: f for n, f in plan.fields.items() if (n in saved.counted) == (f.aggregate == "count")
    }
    held = [
        cell
        for name, field in plan.fields.items()
        for cell in _cells(field, saved.held.get(name, Held()) if name in kept else Held())
    ]
    clock: Clock = replace(saved.feed.clock, held=tuple(held), waiting=[])
    for time, leaves, named in saved.feed.clock.waiting:
        values: Values = [None] * len(held)
        for name in named.keys() & kept.keys():
            kept[name].put(values, _encoded(kept[name].input, named[name]))
        clock.waiting.append((time, leaves, values))
    if saved.last_tick is not None and plan.settings.tick:
        clock.next_tick = tick_of(max(saved.last_tick + INSTANT, clock.latest), plan.settings.tick)
    feed.clock = clock


def _named(values: Any, plan: Plan) -> dict[str, Any]:
    given = {n: f for n, f in plan.fields.items() if values[f.columns.start] is not None}
    return {name: field.input.decode(values[field.columns]) for name, field in given.items()}


def _cells(field: Field, saved: Held) -> list[Held]:
    # A mean of counts need not be a count.
    gathers = _NUMBER if field.aggregate == "mean" and field.input.width == 1 else field.input
    pairs = zip(_encoded(field.input, saved.value), _encoded(gathers, saved.gathered), strict=True)
    return [replace(saved, value=value, gathered=gathered) for value, gathered in pairs]


def _encoded(input: Input, written: object) -> list[float]:
    with suppress(InputError):
        return encoded if type(encoded := input.encode(written)) is list else [encoded]
    return [math.nan] * input.width
