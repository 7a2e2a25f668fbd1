"""Numbers as spreadsheets write them, with either decimal mark and with grouped thousands."""

import polars as pl

_OTHER_MARK = {".": ",", ",": "."}


def parse_numbers(cells: pl.Series, mark: str) -> pl.Series:
    """Floats, with null where a cell is no number under this decimal mark."""
    if mark == ".":
        plain = cells.cast(pl.Float64, strict=False)
        if plain.null_count() == cells.null_count():
            return plain
    group = rf"[{_OTHER_MARK[mark]}'\u2019\s]"
    grouped = rf"^[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+([{mark}]\d*)?$"
    cell = pl.first().str.replace("\u2212", "-", literal=True)
    bare = (
        pl.when(cell.str.contains(grouped))
        .then(cell.str.replace_all(group, ""))
        .when(~cell.str.contains(_OTHER_MARK[mark], literal=True))
        .then(cell)
    )
    number = bare.str.replace(mark, ".", literal=True).cast(pl.Float64, strict=False)
    return cells.to_frame().select(number).to_series()


def with_either_mark(cells: pl.Series) -> pl.Series:
    return parse_numbers(cells, ".").fill_null(parse_numbers(cells, ","))


def proven_mark(cells: pl.Series) -> str | None:
    """The decimal mark of the first cell that is a number under only one of them."""
    marked = cells.filter(cells.str.contains("[.,]"))
    for part in (marked.head(100), marked):  # the first few nearly always settle it
        point, comma = (parse_numbers(part, mark).is_not_null() for mark in ".,")
        if (proof := (point != comma).arg_true()).len():
            return "." if point[proof[0]] else ","
    return None


def doubtful(cells: pl.Series, separator: str) -> pl.Series:
    """Where a mark may be decimal or group thousands. 1.234 is in doubt only among semicolons."""
    marks = ".," if separator == ";" else ","
    return cells.str.contains(rf"^[-+\u2212]?[1-9]\d{{0,2}}[{marks}]\d{{3}}$")
