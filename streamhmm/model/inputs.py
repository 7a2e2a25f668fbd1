"""What each kind of input accepts as a reading, and the number that stands for it.

NaN stands for a missing reading.
"""

import math
import unicodedata
from collections.abc import Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhmm.errors import InputError, quoted, suggestion
from streamhmm.missing import MISSING_WORDS
from streamhmm.model.parameters import distinct, numbers, require

Symbol = str | bool | int | float

_NUMBERS = (int, float, np.integer, np.floating)
_SWITCH_WORDS = {"on": 1.0, "true": 1.0, "yes": 1.0, "off": 0.0, "false": 0.0, "no": 0.0}


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().casefold()


def _number(reading: object) -> float | None:
    """The number that a reading spells, NaN if it says that it is missing, or None."""
    if isinstance(reading, str):
        try:
            return None if "_" in reading else float(reading)
        except ValueError:
            word = folded(reading)
            return math.nan if word in MISSING_WORDS else _SWITCH_WORDS.get(word)
    if isinstance(reading, Real | np.bool_ | Decimal):
        try:
            return float(reading)
        except OverflowError:
            return math.inf
    # pandas has its own NA, and we do not import pandas to recognise it.
    return math.nan if reading is None or type(reading).__name__ == "NAType" else None


class Input:
    """Any finite number. On and off, true and false count as 1 and 0."""

    width = 1  # columns that a reading takes
    symbols: tuple[str, ...] | None = None
    on: float | None = None  # for a binary input, the value that means on

    def encode(self, reading: object) -> Any:
        """One reading from a message or a file: a float, or a list of `width` floats."""
        number = reading if type(reading) is float else _number(reading)
        if number is None:
            raise InputError(f"{quoted(reading)} is not a number")
        if number - number and number == number:
            raise InputError(f"{quoted(reading)} is not finite")
        return number

    def decode(self, cells: Sequence[float]) -> Any:
        """A reading that `encode` turns into these `width` numbers. None is missing."""
        return cells[0] if cells[0] == cells[0] else None

    def observe(self, observation: object) -> Any:
        """One observation from a program. Only symbols tell the two apart."""
        return self.encode(observation)

    def encode_many(self, observations: Any) -> NDArray[Any]:
        """`observe` for a list or an array: (steps,) or (steps, width), of floats or indices."""
        is_list = isinstance(observations, list)
        if not is_list or set(map(type, observations)) <= {int, float}:
            array = np.asarray(observations)
            if array.ndim == 2 and array.shape[1] == self.width == 1:
                array = array[:, 0]
            if array.ndim == 0:
                raise InputError(f"should be a list or an array, not {quoted(observations)}")
            is_numbers = array.dtype.kind in "fiu" and array.itemsize <= 8
            if array.ndim == 1 and is_numbers and self._all_as_given(array):
                return np.require(array, self._dtype(array), ["C", "A", "W"])
            observations = observations if is_list else array.tolist()
        encoded = []
        try:
            for observation in observations:
                encoded.append(self.observe(observation))
        except InputError as error:
            raise InputError(f"step {len(encoded)}: {error}") from None
        return np.array(encoded, np.float64)

    def _all_as_given(self, array: NDArray[Any]) -> bool:
        """Whether `observe` would return each of these numbers unchanged."""
        return not np.isinf(array).any()

    def _dtype(self, array: NDArray[Any]) -> type:
        return np.float64


class CountInput(Input):
    """A whole number from 0 up."""

    def encode(self, reading: object) -> Any:
        number = super().encode(reading)
        if number < 0 or number % 1 > 0:
            raise InputError(f"{quoted(reading)} is not a count (a whole number, 0 or more)")
        return number

    def _all_as_given(self, array: NDArray[Any]) -> bool:
        return super()._all_as_given(array) and not ((array < 0) | (np.floor(array) < array)).any()


class BinaryInput(Input):
    """On, true or 1; off, false or 0."""

    on = 1.0

    def encode(self, reading: object) -> Any:
        number = _number(reading)
        if number is None or (number not in (0, 1) and number == number):
            raise InputError(f"{quoted(reading)} is not on/off, true/false or 1/0")
        return number

    def _all_as_given(self, array: NDArray[Any]) -> bool:
        return bool(((array == 0) | (array == 1) | np.isnan(array)).all())


class SymbolInput(Input):
    """One of a list of symbols, which its index stands for.

    A symbol is found by its exact name, then in any letter case, then by the number that it
    spells (so "ON", true and 1 all find "on"), and by index only if no symbol spells a number.
    """

    symbols: tuple[str, ...]

    def __init__(self, symbols: Sequence[Symbol]) -> None:
        self.symbols = distinct(
            [str(s).lower() if isinstance(s, bool) else str(s) for s in symbols]
        )
        self._exact = {symbol: float(index) for index, symbol in enumerate(self.symbols)}
        self._by_word = _unambiguous([folded(symbol) for symbol in self.symbols])
        self._by_index: dict[Any, float] = {index: index for index in self._exact.values()}
        spelled = _unambiguous([n if (n := _number(s)) == n else None for s in self.symbols])
        self._by_number = spelled or self._by_index
        if len(symbols) == 2 and set(spelled) == {0, 1}:
            self.on = spelled[1]
        # To a program, a whole number is an index, unless the symbols are themselves numbers.
        self._takes_indices = self._by_number == self._by_index or all(
            isinstance(symbol, str) for symbol in symbols
        )
        # With "1" to "6", a 6 that passed as a name would hide that 1 to 5 were read as indices.
        self._only_indices = self._takes_indices and any(
            self._by_index.get(number, index) != index for number, index in spelled.items()
        )

    def encode(self, reading: object) -> Any:
        if isinstance(reading, str):
            if reading in self._exact:
                return self._exact[reading]
            if (word := folded(reading)) in self._by_word:
                return self._by_word[word]
        number = _number(reading)
        if number is not None and math.isnan(number):
            return number
        # A switch's word is no index: "on" says nothing about "dry" and "damp".
        is_switch = isinstance(reading, bool) or folded(str(reading)[:9]) in _SWITCH_WORDS
        if number in self._by_number and not (is_switch and self._by_number is self._by_index):
            return self._by_number[number]
        hint = suggestion(str(reading)[:100], self.symbols)
        raise InputError(f"unknown symbol {quoted(reading)}; {hint}")

    def decode(self, cells: Sequence[float]) -> Any:
        return self.symbols[int(cells[0])] if 0 <= cells[0] < len(self.symbols) else None

    def observe(self, observation: object) -> Any:
        if type(observation) is str:
            return (
                self._exact[observation] if observation in self._exact else self.encode(observation)
            )
        is_number = isinstance(observation, _NUMBERS) and type(observation) is not bool
        if is_number and self._takes_indices and observation in self._by_index:
            return observation
        if is_number and self._only_indices and observation == observation:
            raise InputError(
                f"{quoted(observation)} is not an index from 0 to {len(self.symbols) - 1};"
                " give symbols as text to find them by name"
            )
        return self.encode(observation)

    def _all_as_given(self, array: NDArray[Any]) -> bool:
        if not self._takes_indices:
            return False
        if array.dtype.kind == "f":
            return not (
                (array < 0) | (array >= len(self.symbols)) | (np.floor(array) < array)
            ).any()
        # Unsigned, a negative index is huge, so one pass checks both ends.
        return bool(
            array.astype(np.intp, copy=False).view(np.uintp).max(initial=0) < len(self.symbols)
        )

    def _dtype(self, array: NDArray[Any]) -> type:
        return np.float64 if array.dtype.kind == "f" else np.intp


def _unambiguous(keys: list[Any]) -> dict[Any, float]:
    """Each key's index, leaving out None and keys that come twice."""
    found: dict[Any, float] = {}
    for index, key in enumerate(keys):
        found[key] = math.nan if key in found else float(index)
    return {key: index for key, index in found.items() if key is not None and index == index}


class ScoresInput(Input):
    """A probability for each state: a list in the states' order, or an object keyed by name."""

    def __init__(self, states: Sequence[str]) -> None:
        self.names = tuple(states)
        self.width = len(states)

    def encode(self, reading: object) -> Any:
        if not isinstance(reading, Mapping | list | tuple | np.ndarray):
            if (number := _number(reading)) is None or number == number:
                raise InputError(f"{quoted(reading)} is not a probability for each state")
            return [math.nan] * self.width
        if not isinstance(reading, Mapping) and all(s is None or s != s for s in reading):
            return [math.nan] * self.width
        scores = numbers(reading, self.names, absent=0.0)
        require((scores >= 0) & (scores <= 1 + 1e-6), scores, self.names, "from 0 to 1")
        if not scores.any():
            raise InputError("every state has probability 0")
        return scores.tolist()

    def decode(self, cells: Sequence[float]) -> Any:
        return dict(zip(self.names, cells, strict=True)) if cells[0] == cells[0] else None

    def _all_as_given(self, array: NDArray[Any]) -> bool:
        return False
