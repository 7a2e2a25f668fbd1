from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from streamhmm.errors import InputError
from streamhmm.times import format_time, parse_time, parse_zone

BERLIN = ZoneInfo("Europe/Berlin")
CLOCKS_GO_BACK = 1792890000  # 2026-10-25T01:00:00Z


@pytest.mark.parametrize(
    "value",
    [
        1700000000,
        1700000000.0,
        1700000000000,
        1700000000000000,
        1700000000000000000,
        "1700000000",
        " 1.7e12 ",
        "2023-11-14T23:13:20+01:00",
        "2023-11-14t22:13:20z",
        "2023-11-14 23:13:20",
        "2023-11-14T22:13:20.000000001Z",
        "2023-11-14T22:13:20.000000Z+0000",
        "2023-11-14T17:13:20.000000Z-0500",
    ],
)
def test_spellings_of_one_instant(value):
    assert parse_time(value, BERLIN, 0) == 1700000000


@pytest.mark.parametrize(
    "value",
    [True, None, [], "", "nan", "1e999", float("nan"), float("inf"), 10**400, -9e10, "1_000",
     "05/01/2026", "2026-02-30T00:00:00", "0001-01-01T00:00:00", "9" * 5000],
)  # fmt: skip
def test_what_is_no_time_is_refused(value):
    with pytest.raises(InputError, match="is not a time"):
        parse_time(value, None, 0)


@pytest.mark.parametrize("spacing", [5, 60, 300, 900, 1800, 2700, 3600])
@pytest.mark.parametrize("offset", [0, 1800])
def test_readings_through_the_repeated_hour_keep_their_times(spacing, offset):
    near = start = CLOCKS_GO_BACK - 7200 + offset
    for true in range(start, CLOCKS_GO_BACK + 7200, spacing):
        near = parse_time(f"{datetime.fromtimestamp(true, BERLIN):%F %T}", BERLIN, near)
        assert near == true


@pytest.mark.parametrize("text", ["2026-10-25 02:10:05", "2026-10-25 02:10:01"])
def test_a_duplicate_or_late_reading_stays_in_the_first_pass(text):
    assert parse_time(text, BERLIN, CLOCKS_GO_BACK - 3600 + 605) < CLOCKS_GO_BACK


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (1700000000, "2023-11-14T22:13:20Z"),
        (1700000000.1, "2023-11-14T22:13:20.100000Z"),
        (1700000039.9999998, "2023-11-14T22:14:00Z"),
        (-0.25, "1969-12-31T23:59:59.750000Z"),
    ],
)
def test_format(seconds, text):
    assert format_time(seconds) == text


def test_zones():
    assert parse_zone("europe/berlin") == BERLIN
    for name in ["Berlin", "Europe", "../x", "", "x" * 5000, "a\0"]:
        with pytest.raises(InputError, match="unknown time zone"):
            parse_zone(name)
