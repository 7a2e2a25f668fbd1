"""Consecutive rows of a table, as they were written."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import polars as pl

from streamhmm.arrays import Floats
from streamhmm.errors import InputError, quoted
from streamhmm.missing import MISSING_WORDS
from streamhmm.tables.cells import LINE


@dataclass(eq=False)
class TextRows:
    """A cell that cannot be read is an error that names its place."""

    frame: pl.DataFrame
    source: str
    columns: Sequence[str]
    column: Callable[[str], str]  # the one that a name means

    def __len__(self) -> int:
        return self.frame.height

    def cells(self, name: str) -> pl.Series:
        """The column as written, null where empty."""
        return self.frame.to_series(self.columns.index(self.column(name)))

    def text(self, name: str, symbols: Collection[str] = ()) -> pl.Series:
        """The same, also null for a word that means "missing" and is not among `symbols`."""
        cells = self.cells(name)
        missing = MISSING_WORDS - {symbol.casefold() for symbol in symbols}
        short = cells.filter(cells.str.len_bytes() <= max(map(len, MISSING_WORDS))).unique()
        found = short.filter(short.str.to_lowercase().is_in(missing))
        return cells.set(cells.is_in(found.to_list()), None) if len(found) else cells

    def translate(self, cells: pl.Series, name: str, read: Callable[[str], float]) -> Floats:
        """`read` of each cell, called once for each spelling; NaN for null."""
        meanings = {}
        for word in cells.drop_nulls().unique(maintain_order=True):
            try:
                meanings[word] = read(word)
            except InputError as error:
                raise self.error((cells == word).arg_true()[0], name, str(error)) from None
        return cells.replace_strict(meanings, default=None, return_dtype=pl.Float64).to_numpy()

    def refuse(self, wrong: pl.Series, name: str, cause: str) -> None:
        """Raise for the first cell of a column that is `wrong`, if any is."""
        if wrong.any():
            row = wrong.arg_true()[0]
            raise self.error(row, name, f"{shown(self.cells(name)[row])} {cause}")

    def error(self, row: int, name: str, cause: str) -> InputError:
        place = f"line {self.frame[LINE][row]}, column {quoted(self.column(name))}"
        return InputError(f"{self.source}: {place}: {cause}")


def shown(cell: str | None) -> str:
    return "an empty cell" if cell is None else quoted(cell)
