"""One stream of a table, decoded and gathered for a picture."""

from datetime import tzinfo
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from streamhmm.arrays import Floats, Indices
from streamhmm.errors import InputError, quoted, suggestion
from streamhmm.model.inputs import SymbolInput
from streamhmm.model.model import Model
from streamhmm.pictures.outline import Axis
from streamhmm.tables.decoding import Decoded, decode_table
from streamhmm.tables.table import Table

_MOST_OTHER_LABELS = 30


class Labels(NamedTuple):
    names: list[str]
    codes: Indices  # -1 where there is none


class PlotData(NamedTuple):
    title: str
    notes: list[str]  # what the picture leaves out
    axis: Axis
    zone: tzinfo | None
    values: Floats
    probabilities: Floats
    path: Indices
    labels: Labels | None


class _Times:
    """Times that only the axis needs are no reason to refuse a table, unless they were named."""

    def __init__(self, table: Table) -> None:
        self._table, self._parts = table, list[Floats]()
        self.problem: str | None = None

    def add(self, decoded: Decoded, rows: Indices) -> None:
        if self.problem or not self._table.time_columns:
            return
        try:
            times = decoded.chunk.times() if decoded.times is None else decoded.times
        except InputError as error:
            if self._table.options.time or self._table.options.date_format:
                raise
            self._parts, self.problem = [], str(error)
        else:
            self._parts.append(times[rows])

    def axis(self, steps: int) -> Axis:
        axis = Axis.of(steps, np.concatenate(self._parts) if self._parts else None)
        if self._parts and steps > 1 and not axis.is_time:
            self.problem = f"{self._table.name}: many times repeat or go back"
        return axis


def read_plot_data(model: Model, table: Table, label: str | None, only: str | None) -> PlotData:
    streams: dict[str, None] = {}
    parts, words, times = [], [], _Times(table)
    for decoded in decode_table(model, table):
        chunk, values, _, steps, path = decoded
        rows = np.arange(len(chunk))
        if (names := chunk.streams()) is not None:
            streams |= dict.fromkeys(names.unique(maintain_order=True))
            rows = np.flatnonzero(names == (only or next(iter(streams))))
        if label is not None:
            words.append(chunk.text(label, model.states).gather(rows))
        parts.append((values[rows], steps.probabilities[rows].astype("f4"), path[rows]))
        times.add(decoded, rows)
    if not parts:
        raise InputError(f"{table.name}: has no rows to draw")
    if only and only not in streams:
        hint = suggestion(only, streams) if streams else "name their column with --stream"
        raise InputError(f"--only: {table.name} has no stream {quoted(only)}; {hint}")

    values, probabilities, path = map(np.concatenate, zip(*parts, strict=True))
    drawn, axis, notes = only or next(iter(streams), ""), times.axis(len(path)), []
    if times.problem:
        notes.append(f"{times.problem}. The axis counts steps instead.")
    if not only and len(streams) > 1:
        notes.append(
            f"{table.name}: drew {quoted(drawn)}, the first of {len(streams)} streams;"
            " choose another with --only"
        )
    return PlotData(
        Path(table.name).name + (f": {drawn}" if drawn else ""),
        notes,
        axis,
        table.options.timezone,
        values,
        probabilities,
        path,
        _labels(pl.concat(words), model.states) if words else None,
    )


def _labels(words: pl.Series, states: tuple[str, ...]) -> Labels:
    """Labels that all stand for states, by name or by number, share those states' lanes."""
    spellings = words.drop_nulls().unique().sort()
    try:
        names, codes = list(states), list(map(SymbolInput(states).encode, spellings))
    except InputError:
        others = [word for word in spellings if word not in states]
        if len(others) > _MOST_OTHER_LABELS:
            raise InputError(
                f"--label: the column has over {_MOST_OTHER_LABELS} values that are not the"
                f" model's states, such as {quoted(others[0])}"
            ) from None
        names = [*states, *others] if len(others) < len(spellings) else others
        codes = [float(names.index(word)) for word in spellings]
    coded = words.replace_strict(spellings, pl.Series(codes, dtype=pl.Float64), default=-1.0)
    return Labels(names, coded.fill_nan(-1).to_numpy().astype(np.intp))
