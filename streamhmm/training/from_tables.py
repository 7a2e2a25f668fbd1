"""Tables as steps to learn from."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import polars as pl

from streamhmm.errors import InputError, quoted
from streamhmm.files.source import OnProgress
from streamhmm.learning.encoding import MAX_SYMBOLS, NOT_MISSING, input_for
from streamhmm.model.inputs import Input, SymbolInput
from streamhmm.model.model import Model
from streamhmm.schema import located
from streamhmm.tables.options import TableOptions
from streamhmm.tables.readings import encode_columns, input_columns, open_for_model
from streamhmm.tables.table import Table, open_table
from streamhmm.training.steps import FileSteps, Gathered


def gather_for_model(
    model: Model,
    paths: Sequence[Path],
    options: TableOptions,
    label: str | None,
    needs_times: bool,
    on_progress: OnProgress,
) -> Gathered:
    gathered = Gathered(model.inputs)
    for path in paths:
        with open_for_model(model, path, options, on_progress) as table:
            columns = input_columns(model, table)
            gathered.files.append(_steps(table, model.inputs, columns, label, needs_times))
    return gathered


def gather_new(
    names: Sequence[str],
    symbols: Mapping[str, Sequence[str]],
    paths: Sequence[Path],
    options: TableOptions,
    label: str | None,
    needs_times: bool,
    on_progress: OnProgress,
) -> Gathered:
    """With an input for each of `names`, of the kind that its cells show."""
    names = list(dict.fromkeys([*names, *options.inputs]))
    expected = [*(options.inputs.get(name, name) for name in names), *([label] if label else [])]
    with ExitStack() as stack:
        tables = [
            stack.enter_context(open_table(path, options, names=expected, on_progress=on_progress))
            for path in paths
        ]
        names = names or [_only_column(tables[0], label)]
        columns = [{n: [table.column(options.inputs.get(n, n))] for n in names} for table in tables]
        if label and [tables[0].column(label)] in columns[0].values():
            raise InputError(f"{quoted(label)} cannot be both the label and an input")
        for name in symbols.keys() - set(names):
            raise InputError(f"--symbols: {quoted(name)} is not one of the inputs")
        gathered = Gathered(
            {
                name: SymbolInput(symbols[name])
                if name in symbols
                else _input(tables, options.inputs.get(name, name))
                for name in names
            }
        )
        for table, own in zip(tables, columns, strict=True):
            gathered.files.append(_steps(table, gathered.inputs, own, label, needs_times))
    return gathered


def _only_column(table: Table, label: str | None) -> str:
    taken = {*table.time_columns, table.stream_column, label and table.column(label)}
    if len(others := [column for column in table.columns if column not in taken]) != 1:
        raise InputError(f"{table.name}: choose columns with --inputs; it has {quoted(others)}")
    return others[0]


def _input(tables: Sequence[Table], column: str) -> Input:
    words: dict[str, None] = {}
    if not all(table.is_numeric(column) for table in tables):
        for chunk in (chunk for table in tables for chunk in table.chunks()):
            words |= dict.fromkeys(
                chunk.text(column, NOT_MISSING).drop_nulls().unique(maintain_order=True)
            )
            if len(words) > 4 * MAX_SYMBOLS:
                break
    with located(f"{tables[0].name}: column {quoted(column)}"):
        input = input_for(list(words))
        # Taken as symbols, "21.5 C" and its like would fit well and then refuse new readings.
        measured = [word for word in input.symbols or () if word[0] in "+-$€£0123456789"]
        if len(measured) > max(20, len(words) / 2):
            raise InputError(
                f"{quoted(measured[0])} is not a number; remove any unit from the cells"
            )
    return input


def _steps(
    table: Table,
    inputs: Mapping[str, Input],
    columns: Mapping[str, list[str]],
    label: str | None,
    needs_times: bool,
) -> FileSteps:
    values, times, streams, labels = [], [], [], []
    has_times = bool(table.time_columns)
    for chunk in table.chunks():
        values.append(
            np.column_stack([encode_columns(i, chunk, columns[n]) for n, i in inputs.items()])
        )
        names = chunk.streams()
        streams.append(pl.repeat("default", len(chunk), eager=True) if names is None else names)
        if label is not None:
            labels.append(chunk.text(label, NOT_MISSING))
        if needs_times:
            times.append(chunk.times())
        elif has_times:
            # Times only add to the report here, so ones that cannot be read do not stop the work.
            has_times = False
            with suppress(InputError):
                times.append(chunk.times())
                has_times = True
    return FileSteps(
        table.name,
        np.concatenate(values),
        pl.concat(streams),
        np.concatenate(times) if needs_times or has_times else None,
        pl.concat(labels) if labels else None,
        np.zeros(sum(map(len, values)), np.bool_),
    )
