"""A table's columns as a model's inputs."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from streamhmm.arrays import Floats
from streamhmm.errors import InputError, quoted, suggestion
from streamhmm.files.source import OnProgress
from streamhmm.model.inputs import Input
from streamhmm.model.model import Model
from streamhmm.tables.chunk import Chunk
from streamhmm.tables.layout import bare_key, name_key
from streamhmm.tables.options import TableOptions
from streamhmm.tables.table import Table, open_table

_PLAIN_NAMES = ("value", "values", "val", "reading", "observation", "measurement", "payload")

Aliases = Mapping[str, Sequence[str]]  # further names that an input's column may have
Columns = Mapping[str, list[str]]  # by input


def open_for_model(
    model: Model,
    path: Path | str,
    options: TableOptions | None = None,
    on_progress: OnProgress | None = None,
    aliases: Aliases | None = None,
) -> AbstractContextManager[Table]:
    """`open_table`, told what the model expects."""
    names = [name for choices in _column_choices(model, aliases).values() for name in choices]
    symbols = [symbol for input in model.inputs.values() for symbol in input.symbols or ()]
    return open_table(path, options, names=names, symbols=symbols, on_progress=on_progress)


def input_columns(model: Model, table: Table, aliases: Aliases | None = None) -> Columns:
    """The column of each input; for a classifier, one for each state."""
    choices = _column_choices(model, aliases)
    by_key = {name_key(names[0]): part for part, names in choices.items()}
    for name, column in table.options.inputs.items():
        if name_key(name) not in by_key:
            hint = suggestion(name, (names[0] for names in choices.values()))
            raise InputError(f"--input: the model has no input {quoted(name)}; {hint}")
        choices[by_key[name_key(name)]] = [column]
    spare = [c for c in table.columns if c not in (*table.time_columns, table.stream_column)]
    is_lone = len(choices) == len(spare) == 1 and not table.options.inputs
    # Beside a time, a name such as "humidity" says that this is the wrong file or model.
    if is_lone and (len(table.columns) == 1 or bare_key(spare[0]) in _PLAIN_NAMES):
        return dict.fromkeys(model.inputs, spare)
    columns: dict[str, list[str]] = {name: [] for name in model.inputs}
    wanted = [names[0] for names in choices.values()]
    for (name, _), names in choices.items():
        found = next(filter(None, map(table.find, names)), None)
        flag = shlex.quote(f"{names[0]}={spare[0] if is_lone else 'COLUMN'}")
        columns[name].append(found or table.column(names[0], f" (see --input {flag})", wanted))
    return columns


def encode_inputs(inputs: Mapping[str, Input], chunk: Chunk, columns: Columns) -> Floats:
    return np.column_stack([encode_columns(each, chunk, columns[n]) for n, each in inputs.items()])


def encode_columns(input: Input, chunk: Chunk, columns: list[str]) -> Floats:
    """One input's encoded values: (rows,), or (rows, width) from several columns."""
    name = columns[0]
    if input.symbols is not None:
        return chunk.translate(chunk.text(name, input.symbols), name, input.encode)
    if input.width == 1:
        numbers = chunk.numbers(name, input.encode)
    else:
        numbers = np.column_stack([chunk.numbers(column) for column in columns])
    try:
        return input.encode_many(numbers).astype(np.float64, copy=False)
    except InputError:
        # The model counts steps, and a user needs the line.
        for row, reading in enumerate(numbers.tolist()):
            try:
                input.encode(reading)
            except InputError as error:
                raise chunk.error(row, name, str(error)) from None
        raise


def _column_choices(
    model: Model, aliases: Aliases | None = None
) -> dict[tuple[str, str | None], list[str]]:
    """The names under which each input, or each state of a classifier, is looked for."""
    choices: dict[tuple[str, str | None], list[str]] = {}
    for name, input in model.inputs.items():
        if input.width == 1:
            choices[name, None] = [name, *(aliases or {}).get(name, ())]
        else:
            choices |= {(name, s): [f"{name}_{s}", f"p_{s}", s] for s in model.states}
    return choices
