"""Labels given as a table of time ranges."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from streamhmm.arrays import Floats
from streamhmm.errors import InputError, quoted
from streamhmm.tables.cells import LINE
from streamhmm.tables.options import TableOptions
from streamhmm.tables.table import Table, open_table
from streamhmm.times import format_time

_STARTS = ("start", "from", "begin", "start_time", "time", "timestamp")
_ENDS = ("end", "to", "stop", "end_time", "until")
_STATES = ("state", "label", "activity", "class")


class Range(NamedTuple):
    start: float
    end: float  # included, unless another range starts there
    state: str
    stream: str | None  # None: every stream
    line: int


class LabelRanges:
    def __init__(self, path: Path, options: TableOptions, otherwise: str | None) -> None:
        """Of `options`, which are the readings', only the zone and the order of dates apply."""
        self.path, self.otherwise = path, otherwise
        own = TableOptions(
            timezone=options.timezone, day_first=options.day_first, encoding=options.encoding
        )
        with open_table(path, own, names=(*_STARTS, *_ENDS, *_STATES)) as table:
            self.ranges = sorted(_read(table), key=lambda each: (each.start, each.end))

    def labels(self, times: Floats, streams: pl.Series) -> pl.Series:
        """Each step's label, or null."""
        owner = np.full(len(times), -1)
        order = np.argsort(times, kind="stable")
        ordered, names = times[order], streams.to_numpy()
        for index, each in enumerate(self.ranges):
            rows = order[ordered.searchsorted(each.start) : ordered.searchsorted(each.end, "right")]
            if each.stream is not None:
                rows = rows[names[rows] == each.stream]
            for other in np.unique(owner[rows]).tolist():
                if other >= 0:
                    self._refuse_overlap(self.ranges[other], each)
            owner[rows] = index
        if (owner < 0).all():
            raise InputError(
                f"{self.path}: no range covers any reading; those run from"
                f" {format_time(ordered[0])} to {format_time(ordered[-1])}, and the first range"
                f" starts at {format_time(self.ranges[0].start)}. Check --timezone and the streams"
            )
        words = pl.Series([self.otherwise, *(each.state for each in self.ranges)], dtype=pl.String)
        return words.gather(owner + 1)

    def _refuse_overlap(self, earlier: Range, later: Range) -> None:
        if later.start < earlier.end and earlier.state.casefold() != later.state.casefold():
            raise InputError(
                f"{self.path}: line {later.line}: {quoted(later.state)} overlaps"
                f" {quoted(earlier.state)} on line {earlier.line}"
            )


def _read(table: Table) -> list[Range]:
    def column(choices: tuple[str, ...]) -> str | None:
        return next(filter(None, map(table.find, choices)), None)

    def times(name: str) -> list[float]:
        table.time_columns = (name,)
        try:
            return [time for chunk in table.chunks() for time in chunk.times().tolist()]
        except InputError as error:
            # The reader advises --date-format, which here belongs to the readings.
            cause = re.sub(r"(give )?--date-format.*", "write it as 2026-01-05 08:00", str(error))
            raise InputError(cause) from None

    advice = "; a file of labels has the columns start, end and state"
    start, state = (column(names) or table.column(names[0], advice) for names in (_STARTS, _STATES))
    starts = times(start)
    ranges: list[Range] = []
    for chunk in table.chunks():
        chunk.refuse(chunk.cells(state).is_null(), state, "names no state")
        streams = chunk.streams()
        cells = (
            chunk.cells(state),
            [None] * len(chunk) if streams is None else streams,
            chunk.frame[LINE],
        )
        for row in zip(*cells, strict=True):
            ranges.append(Range(starts[len(ranges)], np.inf, *row))

    if (end := column(_ENDS)) is None:
        if len(table.columns) > 2 + (table.stream_column is not None):
            table.column(_ENDS[0], advice)
        return _until_the_next(ranges)
    ranges = [each._replace(end=time) for each, time in zip(ranges, times(end), strict=True)]
    for each in ranges:
        if each.end < each.start:
            raise InputError(f"{table.name}: line {each.line}: ends before it starts")
    return ranges


def _until_the_next(ranges: list[Range]) -> list[Range]:
    """In a log of changes, each state lasts until its stream's next one."""
    following: dict[str | None, float] = {}
    ended = []
    for each in sorted(ranges, key=lambda each: -each.start):
        ended.append(each._replace(end=following.get(each.stream, np.inf)))
        following[each.stream] = each.start
    return ended
