"""Consecutive rows of a table, as text, numbers or times."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamhmm.errors import InputError, quoted
from streamhmm.missing import MISSING_WORDS
from streamhmm.tables import dates
from streamhmm.tables.cells import LINE
from streamhmm.tables.numbers import parse_numbers

if TYPE_CHECKING:
    from streamhmm.tables.table import Table


class Chunk:
    """A cell that cannot be read is an error that names its place."""

    def __init__(self, table: "Table", frame: pl.DataFrame, clock: dates.WallClock) -> None:
        self._table, self.frame, self._clock = table, frame, clock

    def __len__(self) -> int:
        return self.frame.height

    def cells(self, name: str) -> pl.Series:
        """The column as written, null where empty."""
        return self.frame.to_series(self._table.columns.index(self._table.column(name)))

    def text(self, name: str, symbols: Collection[str] = ()) -> pl.Series:
        """The same, also null for a word that means "missing" and is not among `symbols`."""
        cells = self.cells(name)
        missing = MISSING_WORDS - {symbol.casefold() for symbol in symbols}
        short = cells.filter(cells.str.len_bytes() <= max(map(len, MISSING_WORDS))).unique()
        found = short.filter(short.str.to_lowercase().is_in(missing))
        return cells.set(cells.is_in(found.to_list()), None) if len(found) else cells

    def numbers(
        self, name: str, read_word: Callable[[str], float] | None = None
    ) -> NDArray[np.float64]:
        """Finite numbers, NaN where missing. `read_word` gets the cells that are neither."""
        numbers = parse_numbers(self.cells(name), self._table.decimal_mark(name, self))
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

    def translate(
        self, cells: pl.Series, name: str, read: Callable[[str], float]
    ) -> NDArray[np.float64]:
        """`read` of each cell, called once for each spelling; NaN for null."""
        meanings = {}
        for word in cells.drop_nulls().unique(maintain_order=True):
            try:
                meanings[word] = read(word)
            except InputError as error:
                raise self.error((cells == word).arg_true()[0], name, str(error)) from None
        return cells.replace_strict(meanings, default=None, return_dtype=pl.Float64).to_numpy()

    def streams(self) -> pl.Series | None:
        """Each row's stream, if the table has streams."""
        if (name := self._table.stream_column) is None:
            return None
        self.refuse(self.cells(name).is_null(), name, "names no stream")
        return self.cells(name)

    def time_text(self) -> pl.Series | None:
        """Each row's time as written, if the table has times."""
        if not self._table.time_columns:
            return None
        first, *clock = map(self.cells, self._table.time_columns)
        return first + " " + clock[0] if clock else first

    def times(self) -> NDArray[np.float64]:
        """Epoch seconds. Ask once for each chunk, in order: a repeated hour is told by order."""
        table, text = self._table, self.time_text()
        if text is None:
            raise InputError(f"{table.name}: has no column of times; name it with --time")
        name, spelling = table.time_columns[0], table.time_format()
        if spelling == "epoch":
            seconds, wall = (
                dates.epoch_seconds(self.numbers(name), name),
                np.zeros(len(self), np.bool_),
            )
        elif spelling == "excel":
            seconds, wall = (
                dates.excel_wall_seconds(self.numbers(name)),
                np.ones(len(self), np.bool_),
            )
        else:
            day_first = bool(spelling) or table.day_first(self)
            seconds, wall = dates.parse_dates(text, spelling, day_first)
        if (bad := np.flatnonzero(np.isnan(seconds))).size:
            cause = f"{_shown(text[int(bad[0])])} is not a time; --date-format can give its pattern"
            raise self.error(int(bad[0]), name, cause)
        if wall.any():
            streams = self.streams()
            streams = None if streams is None else streams.filter(wall)
            seconds[wall] = self._clock.to_epoch(seconds[wall], streams)
        return seconds

    def refuse(self, wrong: pl.Series, name: str, cause: str) -> None:
        """Raise for the first cell of a column that is `wrong`, if any is."""
        if wrong.any():
            row = wrong.arg_true()[0]
            raise self.error(row, name, f"{_shown(self.cells(name)[row])} {cause}")

    def error(self, row: int, name: str, cause: str) -> InputError:
        place = f"line {self.frame[LINE][row]}, column {quoted(self._table.column(name))}"
        return InputError(f"{self._table.name}: {place}: {cause}")


def _shown(cell: str | None) -> str:
    return "an empty cell" if cell is None else quoted(cell)
