"""Where a table starts, what separates its cells and what its columns are called."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from streamhmm.errors import InputError
from streamhmm.missing import MISSING_WORDS
from streamhmm.tables.options import TableOptions

TIME_NAMES = (
    "timestamp", "datetime", "time", "ts", "tst", "date", "lastchanged", "createdat", "epoch",
)  # fmt: skip
MAX_COLUMNS = 10_000

_SEPARATORS = "\t;|,"  # the comma is last, because it may be a decimal mark
_NUMBER_OR_DATE = re.compile(r"[-+\u2212]?[.,]?\d[-+\d\s.,:/'eETZ]*([AP]M|UTC)?")
_DECIMAL_COMMA = re.compile(r"-?[\d.]+,\d+([eE][-+]?\d+)?")


@dataclass(frozen=True)
class TableLayout:
    separator: str
    skipped_lines: int  # titles and the header
    columns: tuple[str, ...]  # a column without a name is called by its position, from 1
    named: bool
    row_names: bool  # each row starts with a cell that the header does not name
    widest: int  # cells in a row, counting empty ones at its end


class _Row(NamedTuple):
    start: int
    end: int
    cells: list[str]  # without the empty ones at the end
    width: int  # with them


def name_key(name: str) -> str:
    """A column's name without what people vary: letter case, spaces, `_` and `-`."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def bare_key(name: str) -> str:
    """The same without a unit in brackets, as in "Power (W)"."""
    return name_key(re.sub(r"[(\[][^()\[\]]*[)\]]$", "", name))


def find_layout(
    lines: Sequence[str], options: TableOptions, names: Collection[str], symbols: Collection[str]
) -> TableLayout:
    """Read the layout off the first lines. Known `names` mark the header, `symbols` the data."""
    separator = _find_separator(lines)
    header = _Header({*names, *options.columns, *options.inputs.values()}, symbols, options)
    rows = _split(lines, separator)
    top, body = header.split(rows)
    if separator == "," and _is_one_column_of_decimals(top, body, header, lines, options):
        separator = ";"
        top, body = header.split(_split(lines, separator))
    if not body:
        raise InputError("has no rows of data")

    filled = max(len(row.cells) for row in body)
    if top and len(top.cells) == 1 < filled and not header.matches(top):
        top = None  # a title, over a table without a header
    row_names = top is not None and _has_row_names(top, body, lines, separator)
    if options.columns:
        given = list(options.columns)
        if len(given) > (found := max(row.width for row in body) - row_names):
            raise InputError(f"--columns gives {len(given)} names, but the rows have {found} cells")
        given += [""] * (filled - row_names - len(given))
    elif top:
        given = top.cells + [""] * (min(top.width, filled) - len(top.cells))
    else:
        given = [""] * filled
    widest = max(len(given) + row_names, *(row.width for row in body))
    if widest > MAX_COLUMNS:
        raise InputError(f"has more than {MAX_COLUMNS} columns")
    columns = tuple(name or str(position) for position, name in enumerate(given, 1))
    skipped = top.end if top else body[0].start
    return TableLayout(separator, skipped, columns, any(given), row_names, widest)


def _split(lines: Sequence[str], separator: str) -> list[_Row]:
    """The rows that hold anything."""
    rows, start = [], 0
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(_Row(start, reader.line_num, cells, len(raw)))
            start = reader.line_num
    except csv.Error as error:
        raise InputError(f"line {start + 1} is not a row of a table: {error}") from None
    return rows


def _find_separator(lines: Sequence[str]) -> str:
    """The one that gives most rows the same width. A single column gets one that it lacks."""

    def agreement(separator: str) -> int:
        widths = [row.width for row in _split(lines, separator)]
        later = widths[len(widths) // 2 :]  # clear of any titles
        if 2 * later.count(1) > len(later):
            return 0
        return max(Counter(width for width in widths if width > 1).values(), default=0)

    return max(_SEPARATORS, key=agreement)


class _Header:
    """Tells the header from the titles above it and the data below it."""

    def __init__(self, names: set[str], symbols: Collection[str], options: TableOptions) -> None:
        self._values = MISSING_WORDS | {symbol.casefold() for symbol in symbols}
        names |= {name for name in (options.time, options.stream) if name}
        self._names = {name_key(name) for name in names if not _NUMBER_OR_DATE.fullmatch(name)}
        self._optional = bool(options.columns)

    def split(self, rows: list[_Row]) -> tuple[_Row | None, list[_Row]]:
        """The header, if there is one, and the rows of data."""
        full = min(2, max((len(row.cells) for row in rows[len(rows) // 2 :]), default=0))
        candidates: list[_Row] = []
        data = None
        for row in rows:
            wordy = not any(map(self._is_value, row.cells))
            if self.matches(row) or (wordy and data is None):
                candidates.append(row)
            elif not wordy and len(row.cells) >= full:
                data = data or row
                # A row that starts with a word may still be a note such as "Interval,5".
                if self._is_value(next(filter(None, row.cells))):
                    break
        if self._optional and data is None:
            candidates = [row for row in candidates if self.matches(row)]
        if not candidates:
            valued = (n for n, row in enumerate(rows) if any(map(self._is_value, row.cells)))
            return None, rows[next(valued, 0) :]
        ends = {row.end for row in rows}

        def likeness(row: _Row) -> tuple[int, int, bool]:
            under_a_gap = data is not None and row.start > 0 and row.start not in ends
            return self.matches(row), len(row.cells), under_a_gap

        top = max(candidates, key=likeness)
        return top, rows[rows.index(top) + 1 :]

    def matches(self, row: _Row) -> int:
        """How many of a row's cells are names that a header would hold."""
        known = self._names
        timed = any(bare_key(cell) in TIME_NAMES for cell in row.cells)
        if not any(map(self._is_value, row.cells)):
            known = known | {*TIME_NAMES, "stream"}
        elif any(map(_NUMBER_OR_DATE.fullmatch, row.cells)) and not timed:
            return 0  # data may hold a name too, as in "10:00,power,5"
        return sum(name_key(cell) in known or bare_key(cell) in known for cell in row.cells)

    def _is_value(self, cell: str) -> bool:
        return cell.casefold() in self._values or bool(_NUMBER_OR_DATE.fullmatch(cell))


def _is_one_column_of_decimals(
    top: _Row | None, body: list[_Row], header: _Header, lines: Sequence[str], options: TableOptions
) -> bool:
    if options.columns:
        one_name = len(options.columns) == 1 and options.decimal == ","
    else:
        one_name = options.decimal == "," if top is None else top.width == 1
    return one_name and all(
        row.width == 1 or _DECIMAL_COMMA.fullmatch(lines[row.start].strip()) for row in body
    )


def _has_row_names(top: _Row, body: list[_Row], lines: Sequence[str], separator: str) -> bool:
    """R numbers the rows in a first column and leaves that column out of the header."""
    firsts = {row.cells[0] for row in body if row.cells[0].isdecimal()}
    if len(firsts) < len(body) or any(row.width != top.width + 1 for row in body):
        return False
    if all(len(row.cells) <= top.width for row in body):
        return False  # only a separator at the end of each line
    # Among bare whole numbers, the extra cell could as well come from a decimal comma.
    only_digits = all(re.fullmatch(r"[-\d,\s]*", lines[row.start]) for row in body)
    return not (separator == "," and only_digits)
