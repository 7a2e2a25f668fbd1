"""Tables as steps to learn from."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from streamhmm.errors import InputError, quoted
from streamhmm.files.source import OnProgress
from streamhmm.learning.encoding import MAX_SYMBOLS, NOT_MISSING, input_for
from streamhmm.model.inputs import Input, SymbolInput
from streamhmm.model.model import Model
from streamhmm.schema import located
from streamhmm.tables.options import TableOptions
from streamhmm.tables.readings import Columns, encode_inputs, input_columns, open_for_model
from streamhmm.tables.table import Table, open_table
from streamhmm.training.steps import FileSteps, Gathered


class TableFiles(NamedTuple):
    paths: Sequence[Path]
    options: TableOptions
    label: str | None
    needs_times: bool
    report: OnProgress

    def for_model(self, model: Model) -> Gathered:
        gathered = Gathered(model.inputs)
        for path in self.paths:
            with open_for_model(model, path, self.options, self.report) as table:
                gathered.files.append(self._steps(table, model.inputs, input_columns(model, table)))
        return gathered

    def for_inputs(self, names: Sequence[str], symbols: Mapping[str, Sequence[str]]) -> Gathered:
        """With an input for each of `names`, of the kind that its cells show."""
        label = self.label
        wanted = {name: name for name in names} | dict(self.options.inputs)  # each input's column
        expected = [*wanted.values(), *([label] if label else [])]
        opened = partial(open_table, options=self.options, names=expected, on_progress=self.report)
        with ExitStack() as stack:
            tables = [stack.enter_context(opened(path)) for path in self.paths]
            wanted = wanted or {name: name for name in [_only_column(tables[0], label)]}
            columns = [{n: [table.column(c)] for n, c in wanted.items()} for table in tables]
            if label and [tables[0].column(label)] in columns[0].values():
                raise InputError(f"{quoted(label)} cannot be both the label and an input")
            for name in symbols.keys() - wanted.keys():
                raise InputError(f"--symbols: {quoted(name)} is not one of the inputs")
            inputs = {
                name: SymbolInput(symbols[name]) if name in symbols else _input(tables, column)
                for name, column in wanted.items()
            }
            files = zip(tables, columns, strict=True)
            return Gathered(inputs, [self._steps(table, inputs, own) for table, own in files])

    def _steps(self, table: Table, inputs: Mapping[str, Input], columns: Columns) -> FileSteps:
        values, times, streams, labels = [], [], [], []
        has_times = self.needs_times or bool(table.time_columns)
        for chunk in table.chunks():
            values.append(encode_inputs(inputs, chunk, columns))
            names = chunk.streams()
            streams.append(pl.repeat("default", len(chunk), eager=True) if names is None else names)
            if self.label is not None:
                labels.append(chunk.text(self.label, NOT_MISSING))
            if has_times:
                try:
                    times.append(chunk.times())
                except InputError:
                    if self.needs_times:
                        raise
                    # Times only add to the report here, so unreadable ones do not stop the work.
                    has_times = False
        return FileSteps(
            table.name,
            np.concatenate(values),
            pl.concat(streams),
            np.concatenate(times) if has_times else None,
            pl.concat(labels) if labels else None,
            np.zeros(sum(map(len, values)), np.bool_),
        )


def _only_column(table: Table, label: str | None) -> str:
    taken = {*table.time_columns, table.stream_column, label and table.column(label)}
    if len(others := [column for column in table.columns if column not in taken]) != 1:
        raise InputError(f"{table.name}: choose columns with --inputs; it has {quoted(others)}")
    return others[0]


def _input(tables: Sequence[Table], column: str) -> Input:
    words: dict[str, None] = {}
    if not all(table.spellings.is_numeric(column) for table in tables):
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
