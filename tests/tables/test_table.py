import csv
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from streamhmm.errors import InputError
from streamhmm.tables import cells
from streamhmm.tables.options import TableOptions
from streamhmm.tables.table import open_table
from tests.support.needs import shared

NAN = np.nan
BERLIN = ZoneInfo("Europe/Berlin")
JANUARY_15 = 1768435200  # 2026, UTC


@pytest.fixture(params=[cells.BLOCK_CHARACTERS, 8], ids=["one block", "many blocks"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(cells, "BLOCK_CHARACTERS", request.param)

    def read(content, column="power", **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        options.setdefault("timezone", UTC)
        with open_table(path, TableOptions(**options), names=["power"]) as table:
            parts = [c.times() if column == "time" else c.numbers(column) for c in table.chunks()]
        return np.concatenate(parts)

    return read


@pytest.mark.parametrize(
    "content",
    [
        "time,power\n1,1.5\n2,\n3,2000",
        "\ufeffTime ; POWER \r\n1; 1,5\r\n2;NA\r\n\r\n;\r\n3;2.000\r\n",
        "time\tPower (W)\r1\t1,5\r2\tUnavailable\r3\t2 000\r",
        'time,power\n1,"1,5"\n2,n/a\n3,2000\n',
        'time, power\n1, "1.5"\n2, ""\n3,"2,000.0"\n',
        "Washer, cellar\nDate,2026-01-15\nInterval,5\n\ntime,power\n1,1.5\n2,null\n3,2e3\n",
        "sep=;\npower;;\ntime;power;\n1;1.5;\n2;;\n3;2000;\n",
        '"time","power"\n"7",1,1.5\n"8",2,NA\n"9",3,2000\n',
        '"power"\n"1",1.5\n"2",NA\n"3",2000\n',
        "time,power\n1,1.5,\n2,,\n3,2000,\n",
        ",power\n0,1.5\n1,\n2,2000\n",
        "power\n1,5\nnan\n\n2000\n",
        "power\n1,5\nnone\n2000,0\n",
        'note,power\n"two\nlines, ""quoted""",1.5\nx\ny,2000\n',
        "stream|power\nhall|1.5\nhall|\ncellar|2'000\n",
    ],
)
def test_spellings_of_one_table(read, content):
    assert_array_equal(read(content), [1.5, NAN, 2000])


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1;5\n2;6\n", {"columns": ("time", "power")}, [5, 6]),
        ("Washer\n\n1;5\n2;6\n", {"columns": ("time", "power")}, [5, 6]),
        ("1;\n2;6\n3;7\n", {"columns": ("time", "power")}, [NAN, 6, 7]),
        ("t;W\n1;5\n2;6\n", {"columns": ("time", "power")}, [5, 6]),
        ("hall,5,1\nhall,6,1\n", {"columns": ("stream", "power")}, [5, 6]),
        ("1,5\n2,5\n", {"columns": ("power",), "decimal": ","}, [1.5, 2.5]),
        ("n;power\n1;1,234\n", {"decimal": ","}, [1.234]),
        ("n;power\n1;1,234\n", {"decimal": "."}, [1234]),
        ("n;power\n1;1,234\n2;7\n3;8\n4;0,5\n", {}, [1.234, 7, 8, 0.5]),
        ("n;power\n0,5;1.234\n", {}, [1234]),
        ("n,power\n1,1.234\n", {}, [1.234]),
        ("n,power\n1,\u22123\n", {}, [-3]),
        ("°C,power\n1,5\n".encode("utf-16"), {"encoding": "utf-16"}, [5]),
    ],
)
def test_options_and_other_rows_settle_a_doubt(read, content, options, expected):
    assert_array_equal(read(content, **options), expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("time,power\n\n", "no rows"),
        ("1;5\n2;6\n", "no header, so name its 2 columns from the left, as in --columns power"),
        ("16/05/2012 00:00:07;0;0\n", "as in --columns time,power$"),
        ("time,powr\n1,5\n", "no column 'power'; did you mean 'powr'"),
        ("POWER,Power\n1,5\n", "2 columns could be 'power'"),
        ('T\n\nn,power\n"a\nb",1\n\n2,oops\n', "line 7, column 'power': 'oops' is not a number"),
        ("n,power\n1,5\n2,1e999\n", "line 3, column 'power': '1e999' is not a finite"),
        ("n,power\n1,1.5\n2,12 W\n", "line 3, column 'power': '12 W' is not a number"),
        ("n;power\n1;1.5\n2;2,5\n", "line 3, column 'power': '2,5' is not a number"),
        ("n;power\n1;1,234\n", "line 2, column 'power': '1,234' may have decimals or thousands"),
        ("n;power\n1;987\n2;1.234\n", "line 3.*--decimal"),
        ("n,power\n1,5\n2,1,234\n3,5\n", "line 3: has more cells"),
        ("n,power\n1,5,3\n2,6,1\n", "line 2: has more cells"),
        ("n,power\n" + "1,5\n" * 300 + "1,5,,,7\n", "line 302: has more cells"),
        ('n,power\n1,5\n"2,6\n3,7\n', "line 3: a quote is unclosed"),
        ("time,power\n,W\n1,5\n", "line 2, column 'power': 'W' is not a number"),
        ("time,power\n1,5\n2,6\nAll,11\n", "line 4, column 'time': 'All' starts a row that is no"),
        ("room,power\nhall,5\nTotal,5\n", "line 3, column 'room': 'Total' starts a row that is no"),
        ("°C,power\n1,5\n".encode("cp1252"), "is not UTF-8 text"),
        ("n,power\n1,5\n".encode("utf-16-le"), "is not UTF-8 text"),
        pytest.param("x" * (2 << 20), "a line of more than", id="long line"),
    ],
)
def test_a_mistake_names_its_place_and_cause(read, content, message):
    with pytest.raises(InputError, match=f"table.csv: .*{message}"):
        read(content)


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-15T14:30:00Z", "2026-01-15 15:30:00.000000000+01:00", "2026-01-15 14:30:00 UTC",
        "2026-01-15T15:30:00.000000Z+0100", "2026-01-15 15:30", "2026/01/15 15:30:00",
        "15/01/2026 15:30:00", "1/15/2026 3:30 PM", "1/15/26 15:30", "15.01.2026 15:30",
        "15.01.26, 15:30:00", "15-01-2026 15:30", "15 Jan 2026 15:30", "15-Jan-26 15:30",
        "January 15, 2026 3:30:00 pm", "20260115153000", "20260115T143000Z", "1768487400",
        "1768487400000", "1768487400000000000", "1768487400,0",
    ],
)  # fmt: skip
def test_spellings_of_one_time(read, text):
    assert read(f"Timestamp;power\n{text};1\n", "time", timezone=BERLIN) == [JANUARY_15 + 52200]


@pytest.mark.parametrize(
    ("rows", "options", "days"),
    [
        ("02/01/2026;1\n03/01/2026;1\n15/01/2026 00:00;1", {}, [-13, -12, 0]),
        ("01/02/2026;1", {"day_first": False}, [-13]),
        ("01/02/2026;1", {"day_first": True}, [17]),
        ("2026_15_01;1", {"date_format": "%Y_%d_%m"}, [0]),
        ("46037,5;1", {"date_format": "excel"}, [0.5]),
    ],
)
def test_the_order_of_a_date(read, rows, options, days):
    assert_array_equal((read(f"date;power\n{rows}", "time", **options) - JANUARY_15) / 86400, days)


@pytest.mark.parametrize(
    ("name", "seconds"), [("Time (ms)", 1.5), ("time [min]", 90_000), ("time", 1500)]
)
def test_a_unit_in_the_name_of_the_times(read, name, seconds):
    assert read(f"{name},power\n1500,5\n", "time") == [seconds]


def test_date_and_time_in_two_columns(read):
    assert read("Date,Time,power\n2026-01-15,00:01:00,5\n", "time") == [JANUARY_15 + 60]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("01/02/2026,1", "line 2.*--day-first or --month-first"),
        ("15/01/2026,1\n01/16/2026,1", "line 3.*'01/16/2026' is not a time"),
        ("2026-01-15,1\n,1", "line 3.*an empty cell is not a time"),
        ("2026-02-30 10:00,1", "line 2.*is not a time"),
        ("46037.5,1", "--date-format excel"),
    ],
)
def test_a_doubtful_time_is_refused_only_when_needed(read, rows, message):
    assert read(f"time,power\n{rows}")[0] == 1
    with pytest.raises(InputError, match=message):
        read(f"time,power\n{rows}", "time")


@pytest.mark.parametrize("spacing", [600, 1800, 3600])
@pytest.mark.parametrize("change", [1774746000, 1792890000], ids=["spring", "autumn"])
def test_each_stream_passes_a_change_of_daylight_saving(read, change, spacing):
    true = range(change - 7200, change + 7200, spacing)
    rows = [f"{s},{datetime.fromtimestamp(t, BERLIN):%F %T}\n" for s in "ab" for t in true]
    assert_array_equal(read("stream,time\n" + "".join(rows), "time", timezone=BERLIN), [*true] * 2)


def test_which_columns_are_numeric(tmp_path):
    (path := tmp_path / "t.csv").write_text("Log\n\na;b;c\n1,5;on;NA\noops;off;2\n3;1;\n")
    with open_table(path) as table:
        assert [*map(table.spellings.is_numeric, table.columns)] == [True, False, True]


@pytest.mark.parametrize(
    ("pattern", "name", "position"),
    [
        ("occupancy/*.txt", "co2", 5),
        ("earthquakes/*.csv", "count", 1),
        ("machine_temperature/*.csv", "value", 1),
        ("washer/*.csv", "power", 1),
    ],
)
def test_public_data_is_read_as_it_is(pattern, name, position):
    paths = list(shared("data").glob(pattern))
    assert paths
    washer = name == "power"
    options = TableOptions(columns=("time", "power") if washer else (), timezone=UTC)
    for path in paths:
        rows = list(csv.reader(path.read_text().splitlines(), delimiter=";" if washer else ","))
        rows = rows[not washer :]
        with open_table(path, options) as table:
            (chunk,) = table.chunks()
            assert_array_equal(chunk.numbers(name), [float(row[position]) for row in rows])
            if name != "count":
                spelling = "%d/%m/%Y %H:%M:%S%z" if washer else "%Y-%m-%d %H:%M:%S%z"
                times = [datetime.strptime(row[name == "co2"] + "Z", spelling) for row in rows]
                assert_array_equal(chunk.times(), [time.timestamp() for time in times])
