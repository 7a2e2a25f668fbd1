"""How a table writes its numbers and dates. What some rows prove holds for all."""

from collections.abc import Callable, Iterator

from streamhmm.tables import dates
from streamhmm.tables.cells import LINE
from streamhmm.tables.numbers import doubtful, proven_mark, with_either_mark
from streamhmm.tables.options import TableOptions
from streamhmm.tables.text_rows import TextRows
from streamhmm.times import COMPACT_DATE

_EXCEL_DAYS = (36_526, 54_789)  # the years 2000 to 2049


class Spellings:
    def __init__(
        self,
        options: TableOptions,
        separator: str,
        first: TextRows,
        scan: Callable[[], Iterator[TextRows]],
    ) -> None:
        """`scan` reads the table anew, for a proof that the rows at hand lack."""
        self._options, self._separator, self._first, self._scan = options, separator, first, scan
        self._marks: dict[str, str] = {}
        self._day_first = options.day_first

    def is_numeric(self, name: str) -> bool:
        """Whether most of the column's first cells are numbers, so that a stray word is an
        error on its line and does not turn the column into symbols."""
        cells = self._first.text(name).drop_nulls()
        return 2 * with_either_mark(cells).null_count() < len(cells) or cells.is_empty()

    def decimal_mark(self, name: str, rows: TextRows) -> str:
        """The column's decimal mark, as far as these rows need one."""
        if mark := self._options.decimal or self._marks.get(name):
            return mark
        cells = rows.cells(name)
        mark = proven_mark(cells)
        if mark is None and (unsure := doubtful(cells, self._separator)).any():
            proofs = (proven_mark(later.cells(name)) for later in self._scan())
            others = {proven_mark(each) for each in rows.frame.drop(LINE)} - {None}
            mark = next(filter(None, proofs), others.pop() if len(others) == 1 else None)
            if mark is None:
                cause = "may have decimals or thousands; give --decimal point or --decimal comma"
                rows.refuse(unsure, name, cause)
        if mark is None and cells.str.contains(".", literal=True).any():
            mark = "."
        if mark:
            self._marks[name] = mark
        return mark or "."

    def day_first(self, name: str, rows: TextRows) -> bool:
        """Whether dates such as 01/02/2026 start with the day; any row of the file may show it."""
        if self._day_first is None and (unsure := dates.order_matters(rows.cells(name))).any():
            proofs = (dates.proven_day_first(later.cells(name)) for later in self._scan())
            self._day_first = next((proof for proof in proofs if proof is not None), None)
            if self._day_first is None:
                cause = "may start with the day or the month; give --day-first or --month-first"
                rows.refuse(unsure, name, cause)
        return self._day_first is not False

    def time_format(self, name: str) -> str | None:
        """The user's --date-format, or "epoch" for a column of plain numbers."""
        first = self._first.cells(name).head(1)
        if self._options.date_format or not self.is_numeric(name):
            return self._options.date_format
        if first.str.contains(COMPACT_DATE.pattern).all():
            return None
        cause = "may count seconds or Excel's days; give --date-format epoch or --date-format excel"
        self._first.refuse(with_either_mark(first).is_between(*_EXCEL_DAYS), name, cause)
        return "epoch"
