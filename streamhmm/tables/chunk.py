"""Consecutive rows of a table, as numbers, streams and times."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from streamhmm.arrays import Floats
from streamhmm.errors import InputError
from streamhmm.tables import dates
from streamhmm.tables.numbers import parse_numbers
from streamhmm.tables.spellings import Spellings
from streamhmm.tables.text_rows import TextRows, shown


@dataclass(eq=False)
class Chunk(TextRows):
    stream_column: str | None
    time_columns: tuple[str, ...]
    spellings: Spellings
    clock: dates.WallClock

    def numbers(self, name: str, read_word: Callable[[str], float] | None = None) -> Floats:
        """Finite numbers, NaN where missing. `read_word` gets the cells that are neither."""
        numbers = parse_numbers(self.cells(name), self.spellings.decimal_mark(name, self))
        values = numbers.to_numpy(writable=True)
        if numbers.null_count():
            words = self.text(name).set(numbers.is_not_null(), None)
            # A word with digits is a number gone wrong, whatever `read_word` would make of it.
            wrong = words.str.contains(r"\d") if read_word else words.is_not_null()
            self.refuse(wrong, name, "is not a number")
            if read_word and words.count():
                values = np.where(numbers.is_null(), self.translate(words, name, read_word), values)
        self.refuse(numbers.is_infinite(), name, "is not a finite number")
        return values

    def streams(self) -> pl.Series | None:
        """Each row's stream, if the table has streams."""
        if (name := self.stream_column) is None:
            return None
        self.refuse(self.cells(name).is_null(), name, "names no stream")
        return self.cells(name)

    def time_text(self) -> pl.Series | None:
        """Each row's time as written, if the table has times."""
        if not self.time_columns:
            return None
        first, *clock = map(self.cells, self.time_columns)
        return first + " " + clock[0] if clock else first

    def times(self) -> Floats:
        """Epoch seconds. Ask once for each chunk, in order: a repeated hour is told by order."""
        if (text := self.time_text()) is None:
            raise InputError(f"{self.source}: has no column of times; name it with --time")
        name = self.time_columns[0]
        spelling = self.spellings.time_format(name)
        wall = np.full(len(self), spelling == "excel")
        if spelling == "epoch":
            seconds = dates.epoch_seconds(self.numbers(name), name)
        elif spelling == "excel":
            seconds = dates.excel_wall_seconds(self.numbers(name))
        else:
            day_first = bool(spelling) or self.spellings.day_first(name, self)
            seconds, wall = dates.parse_dates(text, spelling, day_first)
        if (bad := np.flatnonzero(np.isnan(seconds))).size:
            cause = f"{shown(text[int(bad[0])])} is not a time; --date-format can give its pattern"
            raise self.error(int(bad[0]), name, cause)
        if wall.any():
            streams = self.streams()
            streams = None if streams is None else streams.filter(wall)
            seconds[wall] = self.clock.to_epoch(seconds[wall], streams)
        return seconds
