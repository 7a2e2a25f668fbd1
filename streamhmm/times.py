"""Times as devices write them, to epoch seconds, and back to RFC 3339.

These rules hold for payloads, recordings and tables. `tables/dates.py` applies them to whole
columns, and adds the spellings of spreadsheets.
"""

import re
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, available_timezones

import msgspec

from streamhmm.errors import InputError, quoted

# An epoch number is in the coarsest unit that puts it before the year 5138.
EPOCH_UNITS = (1, 10**3, 10**6, 10**9)
EPOCH_LIMIT = 10**11

# These digits are a date, as in 20260105 or 20260105100000, and no epoch number.
COMPACT_DATE = re.compile(r"^((?:19|20)\d\d[01]\d[0-3]\d)(\d{6})?$")

# Every accepted time can be formatted again: a day inside the years 1 to 9999.
EARLIEST = datetime(1, 1, 2, tzinfo=UTC).timestamp()
_LATEST = datetime(9999, 12, 31, tzinfo=UTC).timestamp()
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_LONGEST_TEXT = 64
_LATE_READING = 600
_HALF_HOUR = 1800


def parse_time(value: object, zone: tzinfo | None, near: float) -> float:
    """Epoch seconds from an epoch number (s, ms, µs or ns) or ISO 8601 text.

    Text without a zone is in `zone` (None: the machine's); `local_seconds` explains `near`.
    """
    seconds = None
    if isinstance(value, str):
        if len(value) <= _LONGEST_TEXT:
            seconds = _from_text(value.strip(), zone, near)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        seconds = _from_epoch(value)
    if seconds is None or not EARLIEST <= seconds <= _LATEST:
        raise InputError(
            f"{quoted(value)} is not a time; expected epoch seconds, milliseconds, microseconds "
            "or nanoseconds, or text such as 2026-01-05T10:00:00Z"
        )
    return seconds


def parse_iso(text: str) -> datetime | None:
    """ISO 8601, with or without a zone."""
    if compact := COMPACT_DATE.match(text):
        text = f"{compact[1]}T{compact[2] or '00'}"
    try:
        # Mosquitto 2.0 writes local time, a stray Z and then the true offset.
        return datetime.fromisoformat(text.upper().replace("Z+", "+").replace("Z-", "-"))
    except ValueError:
        return None


def local_seconds(wall: datetime, zone: tzinfo | None, near: float) -> float:
    """Epoch seconds of a wall-clock time.

    When clocks go back, an hour comes twice. The first pass is meant, unless it is further
    before `near`, the previous reading, than a late one would be. An exact repeat of `near` is a
    duplicate, except on the hour or half hour, where it is the next of hourly readings.
    """
    first = wall.replace(tzinfo=zone, fold=0).timestamp()
    second = wall.replace(tzinfo=zone, fold=1).timestamp()
    if second <= first:
        return first
    if near == first and first % _HALF_HOUR == 0:
        return second
    return first if near - first < _LATE_READING else second


def format_time(seconds: float) -> str:
    """RFC 3339 in UTC, rounded to microseconds; a whole second has no fraction."""
    text: str = msgspec.to_builtins(datetime.fromtimestamp(seconds, UTC))
    return text


def parse_zone(name: str) -> tzinfo:
    """The time zone with this IANA name, in any letter case."""
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        for known in available_timezones():
            if known.casefold() == name.strip().casefold():
                return ZoneInfo(known)
    raise InputError(f"unknown time zone {quoted(name)}; expected a name such as Europe/Berlin")


def _from_epoch(number: float) -> float | None:
    for unit in EPOCH_UNITS:
        if abs(number) < EPOCH_LIMIT * unit:
            return number / unit
    return None


def _from_text(text: str, zone: tzinfo | None, near: float) -> float | None:
    if _NUMBER.fullmatch(text) and not COMPACT_DATE.match(text):
        return _from_epoch(int(text) if text.isdecimal() else float(text))
    if (moment := parse_iso(text)) is None:
        return None
    try:
        return moment.timestamp() if moment.tzinfo else local_seconds(moment, zone, near)
    except (ValueError, OverflowError, OSError):
        return None
