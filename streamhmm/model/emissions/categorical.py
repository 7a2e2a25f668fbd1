"""One of a few symbols, or a number in one of a few bins."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import FiniteFloat

from streamhmm.arrays import Floats, Indices
from streamhmm.errors import InputError
from streamhmm.kernels import densities, tallies
from streamhmm.model.column_summary import ColumnSummary
from streamhmm.model.emissions.base import Emission, Prior, Samples, log, padded_rows, proportions
from streamhmm.model.inputs import Input, Symbol, SymbolInput
from streamhmm.model.parameters import Listed, by_name, distributions, in_order
from streamhmm.schema import Section, located

# Of a binned input's readings, this share is taken to be glitches that may land in any bin.
# Otherwise one odd reading would outweigh any stay, however long, in which none was seen.
_STRAY_SHARE = 0.001


class CategoricalTable(Section):
    family: Literal["categorical"]
    probabilities: Listed
    symbols: list[Symbol] | None = None
    bins: list[FiniteFloat] | None = None


class Categorical(Emission):
    family = "categorical"
    description = "symbols"
    rank = 1
    table_type = CategoricalTable

    def __init__(
        self,
        probabilities: Floats,
        symbols: Sequence[Symbol] | None = None,
        bins: Floats | None = None,
    ) -> None:
        self.probabilities = probabilities
        self.symbols = list(range(probabilities.shape[1]) if symbols is None else symbols)
        self.bins = bins
        self._table = padded_rows(np.vstack([log(probabilities.T), np.zeros(len(probabilities))]))

    @classmethod
    def from_table(cls, table: CategoricalTable, states: Sequence[str]) -> Self:
        symbols, bins = table.symbols, None if table.bins is None else np.array(table.bins)
        with located("probabilities"):
            rows = in_order(table.probabilities, states)
        if bins is not None:
            if not len(bins) or (np.diff(bins) <= 0).any():
                raise InputError("bins: should be one or more edges, each above the one before")
            if symbols is not None and len(symbols) != len(bins) + 1:
                raise InputError(f"symbols: should name the {len(bins) + 1} bins")
        if symbols is None:
            symbols = list(range(len(bins) + 1)) if bins is not None else _implied_symbols(rows)
        with located("symbols"):
            names = SymbolInput(symbols).symbols
        with located("probabilities"):
            return cls(distributions(rows, states, names), symbols, bins)

    def to_table(self, states: Sequence[str]) -> dict[str, Any]:
        table: dict[str, Any] = {}
        if self.bins is not None:
            table["bins"] = self.bins.tolist()
        if list(map(repr, self.symbols)) != list(map(repr, range(len(self.symbols)))):
            table["symbols"] = self.symbols
        return table | {"probabilities": by_name(states, self.probabilities)}

    @classmethod
    def first_guess(cls, column: ColumnSummary, states: int) -> Self:
        symbols = column.input.symbols or range(max(2, int(column.distinct[-1]) + 1))
        return cls(np.full((states, len(symbols)), 1 / len(symbols)), symbols)

    def inputs(self, name: str) -> dict[str, Input]:
        return {name: SymbolInput(self.symbols) if self.bins is None else Input()}

    def log_density(self, values: Floats, out: Floats) -> None:
        densities.look_up(self.symbols_of(values), self._table, out)

    def symbols_of(self, values: Floats) -> Floats:
        """Each value's symbol, by index. A value on an edge goes up."""
        if self.bins is None:
            return values
        return np.where(np.isnan(values), values, self.bins.searchsorted(values, side="right"))

    def sample(self, path: Indices, random: np.random.Generator) -> Samples:
        drawn = np.empty(len(path), np.intp)
        for state, row in enumerate(self.probabilities):
            here = path == state
            drawn[here] = random.choice(len(row), size=int(here.sum()), p=row)
        if self.bins is None:
            return [np.array(self.symbols)[drawn]]
        # The outer bins have no end, so their values stay near their edge.
        reach = float(np.diff(self.bins).min(initial=max(1.0, abs(self.bins[0]))))
        edges = np.concatenate([[self.bins[0] - reach], self.bins, [self.bins[-1] + reach]])
        return [random.uniform(edges[drawn], edges[drawn + 1])]

    def statistics(self, values: Floats, weights: Floats, prior: Prior) -> Floats:
        counts = np.zeros_like(self._table)
        tallies.symbols(self.symbols_of(values), weights, counts)
        return counts[:-1, : len(self.probabilities)].T

    def refit(self, statistics: Floats, prior: Prior) -> Self:
        imagined = np.full((len(statistics), 1), prior.pseudo_count)
        if self.bins is not None and prior.pseudo_count:
            imagined = np.maximum(imagined, _STRAY_SHARE * statistics.mean(axis=1, keepdims=True))
        probabilities = proportions(statistics, self.probabilities, imagined)
        return type(self)(probabilities, self.symbols, self.bins)


def _implied_symbols(rows: Any) -> list[Symbol]:
    """The names that the rows use, or else 0..M-1."""
    if all(isinstance(row, Mapping) for row in rows):
        return list(dict.fromkeys(name for row in rows for name in row))
    lists = [row for row in rows if isinstance(row, list | tuple | np.ndarray)]
    return list(range(len(lists[0]) if lists else 1))
