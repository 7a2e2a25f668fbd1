"""Stepping on a clock: readings are gathered into ticks, and held across the empty ones.

Ticks fall on whole multiples of their length. The tick at T takes readings up to and including T.
"""

import math
from collections.abc import Sequence
from typing import Any

import msgspec

from streamhmm.ingest.fields import Field, Values

INSTANT = 1e-5  # seconds: puts a time clearly to one side of a tick
_SLACK = 1e-6  # seconds, for the rounding of times that are meant to be on a tick


def tick_of(time: float, length: float) -> int:
    return math.ceil((time - _SLACK) / length)


class Held(msgspec.Struct, omit_defaults=True, gc=False):
    """One column of one stream. Values are encoded in memory, and stored as they are written."""

    newest: float = -math.inf  # the time of its newest reading, which may still be waiting
    value: Any = math.nan
    time: float = -math.inf  # of the reading that is held
    until: float = -math.inf
    gathered: Any = math.nan  # the coming tick's value, if it has had readings
    count: int = 0  # how many
    is_reliable: bool = False  # its readings come at QoS 1, so they wait for us at the broker
    trusted_until: float = math.inf  # where we may have missed a change
    guess_lasts: float = math.inf  # how long it counts for, in an absence with guessed times

    @property
    def lasts_until(self) -> float:
        return min(self.until, self.trusted_until)

    def move(self, by: float) -> None:
        self.newest, self.time = self.newest + by, self.time + by
        self.until, self.trusted_until = self.until + by, self.trusted_until + by

    def take(self, column: Field, time: float, value: float) -> None:
        is_missing = math.isnan(value)
        if time >= self.time:
            self.time, self.until, self.trusted_until = time, time + column.hold + _SLACK, math.inf
            self.value = 0.0 if column.aggregate == "count" and not is_missing else value
            if column.aggregate == "last":
                self.gathered, self.count = value, 1
        if is_missing or column.aggregate == "last":
            return
        self.count += 1
        if self.count == 1:
            self.gathered = value
        elif column.aggregate == "mean":
            self.gathered += (value - self.gathered) / self.count
        elif column.aggregate == "max":
            self.gathered = max(self.gathered, value)
        elif column.aggregate == "count":
            self.gathered += 1
        elif value == column.on:
            self.gathered = value

    def at_tick(self, time: float) -> Any:
        if self.count:
            self.count = 0
            return self.gathered
        return self.value if time <= self.until and time <= self.trusted_until else math.nan


def gather(held: Sequence[Held], columns: Sequence[Field], time: float, values: Values) -> None:
    for cell, column, value in zip(held, columns, values, strict=True):
        if value is not None:
            cell.take(column, time, value)
