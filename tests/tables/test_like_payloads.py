"""A table's cell means what the same text means in a payload."""

import math
from zoneinfo import ZoneInfo

import pytest

from streamhmm.errors import InputError
from streamhmm.missing import MISSING_WORDS, is_missing
from streamhmm.model.inputs import Input
from streamhmm.tables.options import TableOptions
from streamhmm.tables.table import open_table
from streamhmm.times import parse_time

BERLIN = ZoneInfo("Europe/Berlin")
TIMES = [
    "0", ".5", "1700000000", "1700000000.25", "1.7e12", "1700000000000", "1700000000000000000",
    "-1000", "20260105", "20260105103000", "20260105T103000", "20260105T103000Z", "20260105T1030",
    "2026-01-05", "2026-01-05T10", "2026-01-05 10:30", "2026-07-05T10:30:00", "2026-W02-1",
    "2026-01-05t10:30:00z", "2026-01-05T10:30:00.123456789Z", "2026-01-05T10:30:00,5",
    "2026-01-05T10:30:00+05:30", "2026-01-05T10:30:00-08", "2026-01-05T10:30:00.000000Z+0100",
    "2026-10-25 02:30:00", "2026-03-29 02:30:00", "0900-01-05T10:30:00Z",
]  # fmt: skip
NO_TIMES = ["20260231", "2026-02-30", "2026-01-05T25:00", "-9e10", "1e30", "0001-01-01", "10:30"]


def first_chunk(folder, time="1", power="1"):
    (path := folder / "table.csv").write_text(f"time;power\n{time};{power}\n")
    with open_table(path, TableOptions(timezone=BERLIN), names=["power"]) as table:
        return next(table.chunks())


@pytest.mark.parametrize("text", TIMES)
def test_a_time(tmp_path, text):
    expected = parse_time(text, BERLIN, -math.inf)
    assert first_chunk(tmp_path, time=text).times() == pytest.approx([expected], rel=0, abs=1e-6)


@pytest.mark.parametrize("text", NO_TIMES)
def test_what_is_no_time(tmp_path, text):
    with pytest.raises(InputError, match="is not a time"):
        parse_time(text, BERLIN, -math.inf)
    with pytest.raises(InputError, match="is not a time"):
        first_chunk(tmp_path, time=text).times()


def test_compact_text_is_a_date_and_a_json_number_is_not():
    assert parse_time("20260105", BERLIN, 0) == parse_time("2026-01-05", BERLIN, 0)
    assert parse_time(20260105, BERLIN, 0) == 20260105


@pytest.mark.parametrize("word", sorted({*MISSING_WORDS, *map(str.upper, MISSING_WORDS)}))
def test_a_missing_word(tmp_path, word):
    assert is_missing(word) and math.isnan(Input().encode(word))
    assert math.isnan(first_chunk(tmp_path, power=word).numbers("power")[0])
