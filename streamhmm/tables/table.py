"""A user's table, read a chunk at a time by column name."""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

from streamhmm.errors import InputError, quoted, suggestion
from streamhmm.files.source import OnProgress, rereadable, source_name
from streamhmm.schema import located
from streamhmm.tables.cells import read_cells, read_line
from streamhmm.tables.chunk import Chunk
from streamhmm.tables.dates import WallClock
from streamhmm.tables.layout import TIME_NAMES, bare_key, find_layout, name_key
from streamhmm.tables.options import TableOptions
from streamhmm.tables.spellings import Spellings
from streamhmm.tables.text_rows import TextRows

CHUNK_ROWS = 1 << 17
_SAMPLE_LINES = 200
_SUMMARY = re.compile(r"((grand )?totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)
_CLOCK_ALONE = r"^\d{1,2}:\d\d"


@contextmanager
def open_table(
    path: Path | str,
    options: TableOptions | None = None,
    *,
    names: Collection[str] = (),
    symbols: Collection[str] = (),
    on_progress: OnProgress | None = None,
) -> Iterator["Table"]:
    """Open a file, or `-`. The `names` and `symbols` to expect help to find the header."""
    with rereadable(path) as file:
        yield Table(file, source_name(path), options or TableOptions(), names, symbols, on_progress)


class Table:
    """Can be read any number of times."""

    def __init__(
        self,
        file: Path,
        name: str,
        options: TableOptions,
        names: Collection[str],
        symbols: Collection[str],
        on_progress: OnProgress | None,
    ) -> None:
        self.name, self.options = name, options
        self._file, self._symbols, self._on_progress = file, symbols, on_progress
        with self._open() as text:
            sample = list(islice(iter(lambda: read_line(text), ""), _SAMPLE_LINES))
            if any("\0" in line for line in sample):
                raise UnicodeError
            if "".join(sample).lstrip().startswith("{"):
                raise InputError("holds JSON, not a table; a recording is for `streamhmm backtest`")
            self._layout = find_layout(sample, options, names, symbols)
        self.columns = self._layout.columns
        if (first := next(self._scan(), None)) is None:
            raise InputError(f"{name}: has no rows of data")
        self._first = first
        self.spellings = Spellings(options, self._layout.separator, first, self._scan)
        self.stream_column = self.column(options.stream) if options.stream else self.find("stream")
        self.time_columns = self._find_time_columns({name_key(name) for name in names})

    def find(self, name: str) -> str | None:
        """The column that a name means, whatever its letter case, spaces or unit in brackets."""
        for key, wanted in ((str, name), (name_key, name_key(name)), (bare_key, name_key(name))):
            found = [column for column in self.columns if key(column) == wanted]
            if len(found) > 1:
                raise InputError(
                    f"{self.name}: {len(found)} columns could be {quoted(name)}; "
                    "give them names of their own with --columns"
                )
            if found:
                return found[0]
        return None

    def column(self, name: str, advice: str = "", among: Sequence[str] = ()) -> str:
        """As `find`, for a column that must be there, perhaps `among` others that must."""
        if (found := self.find(name)) is not None:
            return found
        if self._layout.named:
            advice = suggestion(name, self.columns) + advice
        else:
            first = self.columns[0]
            is_dated = not self.spellings.is_numeric(first) and self._starts_with_digits(first)
            example = ",".join(dict.fromkeys([*["time"] * is_dated, *(among or [name])]))
            advice = (
                f"it has no header, so name its {len(self.columns)} columns from the left, "
                f"as in --columns {shlex.quote(example)}"
            )
        raise InputError(f"{self.name}: has no column {quoted(name)}; {advice}")

    def chunks(self, rows: int = CHUNK_ROWS, *, progress: bool = True) -> Iterator[Chunk]:
        """The rows in order, at most `rows` at a time, without the empty ones."""
        clock = WallClock(self.options.timezone)
        meaning = self.stream_column, self.time_columns, self.spellings, clock
        for text in self._scan(rows, self._on_progress if progress else None):
            self._refuse_notes(text)
            yield Chunk(text.frame, self.name, self.columns, self.column, *meaning)

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        with located(self.name):
            try:
                with self._file.open(encoding=self.options.encoding) as text:
                    yield text
            except UnicodeError:
                raise InputError(
                    f"is not {self.options.encoding.removesuffix('-sig').upper()} text; save it "
                    "as CSV in UTF-8, or give --encoding (such as cp1252 or utf-16)"
                ) from None

    def _scan(
        self, rows: int = CHUNK_ROWS, on_progress: OnProgress | None = None
    ) -> Iterator[TextRows]:
        size = self._file.stat().st_size
        with self._open() as text:
            for frame in read_cells(text, self._layout):
                for part in frame.iter_slices(rows):
                    yield TextRows(part, self.name, self.columns, self.column)
                if on_progress:
                    on_progress(text.buffer.tell() / size)

    def _find_time_columns(self, taken: set[str]) -> tuple[str, ...]:
        """None, one, or a date and a time of day."""
        named = [self.options.time] if self.options.time else TIME_NAMES
        present = {bare_key(column) for column in self.columns} - taken
        usual = (name for name in named if self.options.time or name in present)
        if (name := next(usual, None)) is None:
            return ()
        time, date = self.column(name), self.find("date")
        if date and date != time and self._first.cells(time).str.contains(_CLOCK_ALONE).any():
            return date, time
        return (time,)

    def _starts_with_digits(self, name: str) -> bool:
        return 2 * self._first.cells(name).str.contains(r"^[-+.\d]").sum() >= len(self._first)

    def _refuse_notes(self, chunk: TextRows) -> None:
        """A row of totals or units would pass for a reading wherever its label is not read."""
        cause = "starts a row that is no reading; remove rows of totals, units and notes"
        if self.time_columns:
            name = self.time_columns[0]
            if self._starts_with_digits(name):
                chunk.refuse(chunk.text(name).str.contains(r"^[^-+.\d]"), name, cause)
        labels = chunk.frame.to_series(0)
        last = labels[-1] or ""
        if _SUMMARY.fullmatch(last) and last not in self._symbols and (labels == last).sum() == 1:
            raise chunk.error(len(chunk) - 1, self.columns[0], f"{quoted(last)} {cause}")
