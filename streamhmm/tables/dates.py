"""A column of times, in the spellings that loggers and spreadsheets use."""

import math
import re
from collections.abc import Iterator
from datetime import MAXYEAR, MINYEAR, UTC, datetime, timedelta, tzinfo

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamhmm.arrays import Floats
from streamhmm.errors import InputError, quoted
from streamhmm.times import EARLIEST, EPOCH_LIMIT, EPOCH_UNITS, local_seconds, parse_iso

_YEAR_FIRST = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d")
_DAYS_FIRST = ("%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y")
_BY_ORDER = {True: ("%d/%m/%Y", "%d-%m-%Y"), False: ("%m/%d/%Y", "%m-%d-%Y", "%m.%d.%Y")}
_CLOCKS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p", "%H%M%S")
_ZONES = ("", "%#z", "Z%z", " UTC")
_EITHER_ORDER = r"^(\d{1,2})[-/](\d{1,2})[-/]\d{2}"
_UNIT_IN_NAME = re.compile(r"[\s_(\[]([^\W_]+)[)\]]?$")
_SECONDS_IN = {
    "ns": 1e-9, "us": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "min": 60, "minutes": 60,
    "h": 3600, "hours": 3600, "d": 86_400, "days": 86_400,
}  # fmt: skip
_YEAR_1000 = -30_610_224_000  # %Y also accepts "24", as the year 24
_EXCEL_1970 = 25_569  # in days since Excel's day 0
_QUARTER_HOUR = 900  # zones change their offset on one


def proven_day_first(cells: pl.Series) -> bool | None:
    """The order shown by the first date that has a number above 12."""
    first, second = _leading_numbers(cells)
    proof = ((first > 12) != (second > 12)).arg_true()
    return bool(first[proof[0]] > 12) if proof.len() else None


def order_matters(cells: pl.Series) -> pl.Series:
    first, second = _leading_numbers(cells)
    return first != second


def _leading_numbers(cells: pl.Series) -> list[pl.Series]:
    parts = cells.str.extract_groups(_EITHER_ORDER).struct.unnest()
    return parts.cast(pl.Int8, strict=False).get_columns()


def epoch_seconds(numbers: Floats, column: str) -> Floats:
    """Seconds, or NaN if too large. The unit is in the column's name, or told by size."""
    named = _UNIT_IN_NAME.search(column.casefold())
    if named and named[1] in _SECONDS_IN:
        seconds = numbers * _SECONDS_IN[named[1]]
    else:
        fits = [np.abs(numbers) < float(EPOCH_LIMIT * unit) for unit in EPOCH_UNITS]
        seconds = numbers / np.select(fits, EPOCH_UNITS, np.nan)
    return np.where((seconds >= EARLIEST) & (seconds < EPOCH_LIMIT), seconds, np.nan)


def excel_wall_seconds(days: Floats) -> Floats:
    """Wall-clock seconds from Excel's count of days, which it keeps to a millisecond."""
    return np.round(np.where(np.abs(days) < 1e6, days - _EXCEL_1970, np.nan) * 86_400, 3)


def parse_dates(
    cells: pl.Series, date_format: str | None, day_first: bool
) -> tuple[Floats, NDArray[np.bool_]]:
    """Seconds, and where they are wall-clock time. The first NaN is a cell that is no date."""
    seconds = np.full(len(cells), np.nan)
    zoneless = np.zeros(len(cells), np.bool_)
    left = np.arange(len(cells))
    # Spellings mix in one column: Excel, for one, leaves out the clock at midnight.
    while left.size:
        rest = cells.gather(left)
        patterns = [date_format] if date_format else _patterns(rest[0] or "", day_first)
        pattern = next((each for each in patterns if _fits(rest.head(1), each)), None)
        if pattern is not None:
            seconds[left] = _strptime(rest, pattern)
            zoneless[left] = not any(mark in pattern for mark in ("z", "Z", "UTC", "%s", "%+"))
        elif not date_format:
            seconds[left], zoneless[left] = zip(*map(_rare_iso, rest), strict=True)
        if np.isnan(seconds[left[0]]):
            break
        left = left[np.isnan(seconds[left])]
    return seconds, zoneless


def _rare_iso(cell: str | None) -> tuple[float, bool]:
    """The same for a cell that no pattern fits, and that a payload could hold, such as a week."""
    moment = parse_iso(cell or "")
    if moment is None or not MINYEAR < moment.year < MAXYEAR:
        return math.nan, False
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), moment.tzinfo is None


def _patterns(cell: str, day_first: bool) -> Iterator[str]:
    dates = [*_BY_ORDER[day_first], *_DAYS_FIRST]
    dates = [*_YEAR_FIRST, *dates, *(date.replace("%Y", "%y") for date in dates)]
    probe = pl.Series([cell])
    for date in dates:
        if probe.str.to_date(date, strict=False, exact=False)[0] is not None or date == "%Y%m%d":
            yield date
            for zone in _ZONES:
                for joint in (" ", "T", ", "):
                    yield from (date + joint + clock + zone for clock in _CLOCKS)


def _fits(cell: pl.Series, pattern: str) -> bool:
    return not np.isnan(_strptime(cell, pattern)[0])


def _strptime(cells: pl.Series, pattern: str) -> Floats:
    try:
        moments = cells.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"--date-format {quoted(pattern)}: {cause}") from None
    seconds = moments.dt.epoch("us").to_numpy() / 1e6
    return np.where(seconds >= _YEAR_1000, seconds, np.nan)


class WallClock:
    """Turns wall-clock seconds into epoch seconds, following each stream through the hour that
    comes twice when clocks go back."""

    def __init__(self, zone: tzinfo | None) -> None:
        self._zone = zone
        self._previous: dict[str | None, float] = {}

    def to_epoch(self, wall: Floats, streams: pl.Series | None) -> Floats:
        quarters, which = np.unique(wall // _QUARTER_HOUR * _QUARTER_HOUR, return_inverse=True)
        earlier, later = (
            np.array([self._seconds(start, near) - start for start in quarters.tolist()])
            for near in (-math.inf, math.inf)
        )
        seconds: Floats = wall + earlier[which]
        for row in np.flatnonzero((earlier != later)[which]).tolist():
            stream = None if streams is None else streams[row]
            near = self._previous.get(stream, -math.inf)
            seconds[row] = self._previous[stream] = self._seconds(wall[row], near)
        return seconds

    def _seconds(self, wall: float, near: float) -> float:
        return local_seconds(datetime(1970, 1, 1) + timedelta(seconds=wall), self._zone, near)
