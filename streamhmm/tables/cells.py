"""A table's text, cut into rows and cells a block at a time."""

import csv
from collections.abc import Iterator
from typing import TextIO

import polars as pl

from streamhmm.errors import InputError
from streamhmm.tables.layout import TableLayout

MAX_ROW_CHARACTERS = 1 << 20
BLOCK_CHARACTERS = 1 << 21
LINE = "line"


def read_line(text: TextIO) -> str:
    line = text.readline(MAX_ROW_CHARACTERS)
    if len(line) == MAX_ROW_CHARACTERS:
        raise InputError(f"has a line of more than {MAX_ROW_CHARACTERS} characters")
    return line


def read_cells(text: TextIO, layout: TableLayout) -> Iterator[pl.DataFrame]:
    """Frames of trimmed text, null where empty: columns "0", "1", ... and each row's `LINE`."""
    for _ in range(layout.skipped_lines):
        read_line(text)
    line = layout.skipped_lines + 1
    while block := _read_block(text):
        frame = _parse(block, line, layout)
        line += block.count("\n")
        if frame.height:
            yield frame


def _read_block(text: TextIO) -> str:
    """Whole rows: a block does not end inside a quoted cell, unless the quote never closes."""
    parts = [text.read(BLOCK_CHARACTERS), read_line(text)]
    quotes, extra = sum(part.count('"') for part in parts), 0
    while quotes % 2 and extra < MAX_ROW_CHARACTERS and (line := read_line(text)):
        parts.append(line)
        quotes += line.count('"')
        extra += len(line)
    return "".join(parts)


def _parse(block: str, first_line: int, layout: TableLayout) -> pl.DataFrame:
    names = [str(position - layout.row_names) for position in range(layout.widest + 1)]
    try:
        frame = pl.read_csv(
            f"{layout.separator.join(names)}\n{block}".encode(),
            separator=layout.separator,
            infer_schema=False,
            truncate_ragged_lines=False,
        )
    except pl.exceptions.PolarsError:
        raise _find_fault(block, first_line, layout) from None

    cells = pl.col(names)
    line = pl.int_range(first_line, first_line + frame.height)
    trimmed = cells.str.strip_chars()
    if '"' in block:
        breaks = pl.sum_horizontal(cells.str.count_matches("\n", literal=True))
        line += breaks.cum_sum() - breaks
        if ' "' in block:  # after a space, polars takes a cell's quotes for text
            trimmed = trimmed.str.replace(r'^"\s*(.*?)\s*"$', "$1")
    frame = frame.select(trimmed, line.alias(LINE))
    frame = frame.with_columns(pl.when(cells != "").then(cells).name.keep())
    frame = frame.filter(pl.any_horizontal(cells.is_not_null()))

    kept = [str(position) for position in range(len(layout.columns))]
    beyond = names[len(kept) + layout.row_names :]
    overlong = frame.filter(pl.any_horizontal(pl.col(beyond).is_not_null()))
    if overlong.height:
        raise _too_many_cells(overlong[LINE][0], layout)
    return frame.select(*kept, LINE)


def _find_fault(block: str, first_line: int, layout: TableLayout) -> InputError:
    """polars refuses a block without saying where."""
    lines = block.split("\n")
    reader = csv.reader(lines, delimiter=layout.separator, strict=True)
    start = 0
    try:
        for row in reader:
            if len(row) > layout.widest:
                return _too_many_cells(first_line + start, layout)
            if sum(line.count('"') for line in lines[start : reader.line_num]) % 2:
                break
            start = reader.line_num
    except csv.Error:
        pass
    return InputError(
        f"line {first_line + start}: a quote is unclosed or misplaced; "
        'quote the whole cell and double any " inside it'
    )


def _too_many_cells(line: int, layout: TableLayout) -> InputError:
    return InputError(
        f"line {line}: has more cells than the table's {len(layout.columns)} columns; "
        f"put quotes around a cell that holds {layout.separator!r}",
    )
