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
from streamhmm.tables import dates
from streamhmm.tables.cells import LINE, read_cells, read_line
from streamhmm.tables.chunk import Chunk
from streamhmm.tables.layout import TIME_NAMES, bare_key, find_layout, name_key
from streamhmm.tables.numbers import doubtful, parse_numbers, proven_mark
from streamhmm.tables.options import TableOptions

CHUNK_ROWS = 1 << 17
_SAMPLE_LINES = 200
_SUMMARY = re.compile(r"((grand )?totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)
_CLOCK_ALONE = r"^\d{1,2}:\d\d"
_COMPACT_DATE = r"^(19|20)\d\d[01]\d[0-3]\d(\d{6})?$"
_EXCEL_DAYS = (36_526, 54_789)  # the years 2000 to 2049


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
    """Can be read any number of times. What one chunk proves about a spelling holds for all."""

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
        self._marks: dict[str, str] = {}
        self._day_first = options.day_first
        if (first := next(self._scan(), None)) is None:
            raise InputError(f"{name}: has no rows of data")
        self._first = first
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
            is_dated = not self.is_numeric(first) and self._starts_with_digits(first)
            example = ",".join(dict.fromkeys([*["time"] * is_dated, *(among or [name])]))
            advice = (
                f"it has no header, so name its {len(self.columns)} columns from the left, "
                f"as in --columns {shlex.quote(example)}"
            )
        raise InputError(f"{self.name}: has no column {quoted(name)}; {advice}")

    def is_numeric(self, name: str) -> bool:
        """Whether most of the column's first cells are numbers, so that a stray word is an
        error on its line and does not turn the column into symbols."""
        cells = self._first.text(name).drop_nulls()
        numbers = parse_numbers(cells, ".").fill_null(parse_numbers(cells, ","))
        return 2 * numbers.null_count() < len(cells) or cells.is_empty()

    def chunks(self, rows: int = CHUNK_ROWS, *, progress: bool = True) -> Iterator[Chunk]:
        """The rows in order, at most `rows` at a time, without the empty ones."""
        for chunk in self._scan(rows, self._on_progress if progress else None):
            self._refuse_notes(chunk)
            yield chunk

    def decimal_mark(self, name: str, chunk: Chunk) -> str:
        """The column's decimal mark, as far as this chunk needs one."""
        if mark := self.options.decimal or self._marks.get(name):
            return mark
        cells = chunk.cells(name)
        mark = proven_mark(cells)
        if mark is None and (unsure := doubtful(cells, self._layout.separator)).any():
            proofs = (proven_mark(later.cells(name)) for later in self._scan())
            others = {proven_mark(each) for each in chunk.frame.drop(LINE)} - {None}
            mark = next(filter(None, proofs), others.pop() if len(others) == 1 else None)
            if mark is None:
                cause = "may have decimals or thousands; give --decimal point or --decimal comma"
                chunk.refuse(unsure, name, cause)
        if mark is None and cells.str.contains(".", literal=True).any():
            mark = "."
        if mark:
            self._marks[name] = mark
        return mark or "."

    def day_first(self, chunk: Chunk) -> bool:
        """Whether dates such as 01/02/2026 start with the day; any row of the file may show it."""
        name = self.time_columns[0]
        if self._day_first is None and (unsure := dates.order_matters(chunk.cells(name))).any():
            proofs = (dates.proven_day_first(later.cells(name)) for later in self._scan())
            self._day_first = next((proof for proof in proofs if proof is not None), None)
            if self._day_first is None:
                cause = "may start with the day or the month; give --day-first or --month-first"
                chunk.refuse(unsure, name, cause)
        return self._day_first is not False

    def time_format(self) -> str | None:
        """The user's --date-format, or "epoch" for a column of plain numbers."""
        name = self.time_columns[0]
        first = self._first.cells(name).head(1)
        if self.options.date_format or not self.is_numeric(name):
            return self.options.date_format
        if first.str.contains(_COMPACT_DATE).all():
            return None
        number = parse_numbers(first, ".").fill_null(parse_numbers(first, ","))
        cause = "may count seconds or Excel's days; give --date-format epoch or --date-format excel"
        self._first.refuse(number.is_between(*_EXCEL_DAYS), name, cause)
        return "epoch"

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
    ) -> Iterator[Chunk]:
        clock = dates.WallClock(self.options.timezone)
        size = self._file.stat().st_size
        with self._open() as text:
            for frame in read_cells(text, self._layout):
                yield from (Chunk(self, part, clock) for part in frame.iter_slices(rows))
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

    def _refuse_notes(self, chunk: Chunk) -> None:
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
