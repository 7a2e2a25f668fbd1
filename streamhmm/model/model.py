"""A hidden Markov model, and what it says about a whole sequence."""

from collections.abc import Mapping, Sequence, Sized
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamhmm.arrays import Floats, Indices
from streamhmm.atomic_write import write_text
from streamhmm.errors import InputError
from streamhmm.inference import sequence as whole
from streamhmm.inference.bank import Bank
from streamhmm.kernels.sampling import walk
from streamhmm.kernels.stretch import MOST_INDEXED_CELLS, Stretch
from streamhmm.model.anomaly import AnomalyAlarm
from streamhmm.model.emissions.base import Emission
from streamhmm.model.file import Parts, read_parts, write_parts
from streamhmm.model.from_hmmlearn import hmmlearn_table
from streamhmm.model.inputs import Input, Symbol
from streamhmm.model.observations import columns_of
from streamhmm.model.parameters import whole_number
from streamhmm.model.saving import model_text
from streamhmm.model.transitions import Transitions
from streamhmm.schema import located, read_toml

# A list or an array; for several inputs, a mapping or a data frame of such columns, or rows.
Observations = Any


class Sample(NamedTuple):
    states: Indices
    observations: NDArray[Any] | dict[str, NDArray[Any]]


def _read_only(array: Floats) -> Floats:
    view = array.view()
    view.flags.writeable = False
    return view


def _plain(names: Any) -> Any:
    return names.tolist() if hasattr(names, "tolist") else names


def _rows(transitions: Any) -> int:
    return len(transitions) if isinstance(transitions, Sized) else 1


class Model:
    """Never changed once made. Make one with `load`, `from_table`, `categorical` or `gaussian`.

    A sequence that is impossible under the model has log-likelihood -inf. `filter`, `smooth` and
    `viterbi` treat its impossible readings as a `Decoder` does.
    """

    def __init__(
        self,
        states: Sequence[str],
        initial: Floats,
        transitions: Transitions,
        emissions: Mapping[str, Emission],
        anomaly: AnomalyAlarm | None = None,
    ) -> None:
        self.states = tuple(states)
        self.initial = _read_only(initial)
        self.transition_model = transitions
        self.emissions = dict(emissions)
        self.anomaly = anomaly
        self.expanded = transitions.expand(initial)
        self._parts = Parts(self.states, self.initial, transitions, self.emissions, anomaly)

        # Encoded values have a column for each input, in order, or `width` of them.
        self.inputs: dict[str, Input] = {}
        self.width = 0
        self.columns: dict[str, slice] = {}  # by emission
        for name, emission in emissions.items():
            inputs = emission.inputs(name)
            if repeated := self.inputs.keys() & inputs.keys():
                raise InputError(
                    f"emissions.{name}: input {min(repeated)!r} already has an emission"
                )
            self.inputs |= inputs
            first, self.width = self.width, self.width + sum(i.width for i in inputs.values())
            self.columns[name] = slice(first, self.width)

    def __repr__(self) -> str:
        return f"<Model states={list(self.states)} inputs={list(self.inputs)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_table, (self.to_table(),)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        return cls.from_table(read_toml(Path(path)), source=path)

    @classmethod
    def from_table(cls, table: Mapping[str, Any], source: object = "model") -> Self:
        """From the contents of a model file. Arrays may stand for lists."""
        with located(source):
            return cls(*read_parts(table))

    @classmethod
    def from_hmmlearn(
        cls, source: Any, states: Sequence[str] | None = None, inputs: Sequence[str] | None = None
    ) -> Self:
        """From a fitted CategoricalHMM, GaussianHMM, GMMHMM or PoissonHMM, with optional names."""
        with located("hmmlearn model"):
            return cls(*read_parts(hmmlearn_table(source, states, inputs)))

    def save(self, path: str | PathLike[str], comment: str = "") -> None:
        """Write a file that `load` reads back exactly. A reader sees all of it or none."""
        write_text(Path(path), model_text(self.to_table(), comment))

    def to_table(self) -> dict[str, Any]:
        return write_parts(self._parts)

    def replace(self, **changes: Any) -> Self:
        """A copy with other `Parts`, which are not checked."""
        return type(self)(*self._parts._replace(**changes))

    @classmethod
    def categorical(
        cls,
        initial: ArrayLike,
        transitions: ArrayLike,
        probabilities: ArrayLike,
        *,
        states: Sequence[str] | None = None,
        symbols: Sequence[Symbol] | None = None,
    ) -> Self:
        table = {"probabilities": probabilities, "symbols": _plain(symbols)}
        return cls._of_one_input(initial, transitions, {"family": "categorical", **table}, states)

    @classmethod
    def gaussian(
        cls,
        initial: ArrayLike,
        transitions: ArrayLike,
        mean: ArrayLike,
        std: ArrayLike,
        *,
        states: Sequence[str] | None = None,
    ) -> Self:
        """`mean` and `std` are each a number for all states, a list or a column."""

        def by_state(given: Any) -> Any:
            shape = np.array(given, object).shape
            if shape == () and not isinstance(given, Mapping):
                return [_plain(given)] * _rows(transitions)
            return np.array(given, object).ravel() if shape[1:] == (1,) else given

        emission = {"family": "gaussian", "mean": by_state(mean), "std": by_state(std)}
        return cls._of_one_input(initial, transitions, emission, states)

    @classmethod
    def _of_one_input(
        cls, initial: Any, transitions: Any, emission: dict[str, Any], states: Sequence[str] | None
    ) -> Self:
        names = [f"s{index}" for index in range(_rows(transitions))] if states is None else states
        table = {"states": list(_plain(names)), "initial": initial, "transitions": transitions}
        return cls.from_table(table | {"emissions": {"value": emission}})

    @property
    def continuous(self) -> bool:
        """Whether steps need their times."""
        return self.transition_model.timed

    @property
    def transitions(self) -> Floats:
        if self.transition_model.continuous:
            raise InputError("a continuous-time model has transitions only `at_interval`")
        return _read_only(self.transition_model.matrix)

    def at_interval(self, seconds: float) -> Self:
        """The model for steps that come every `seconds`."""
        if not 0 < seconds < np.inf:
            raise InputError(f"an interval should be above 0 seconds, not {seconds}")
        return self.replace(transitions=self.transition_model.at_interval(seconds))

    def log_likelihood(self, observations: Observations, times: ArrayLike | None = None) -> float:
        return whole.log_likelihood(self.sequence(observations, times))

    def filter(self, observations: Observations, times: ArrayLike | None = None) -> Floats:
        """(steps, states): each step's probabilities, given the observations up to it."""
        return whole.filtered(self.sequence(observations, times))

    def smooth(self, observations: Observations, times: ArrayLike | None = None) -> Floats:
        """(steps, states): each step's probabilities, given all the observations."""
        return whole.smoothed(self.sequence(observations, times))

    def viterbi(self, observations: Observations, times: ArrayLike | None = None) -> whole.BestPath:
        """The most probable path, and the log of its joint probability with the observations."""
        return whole.viterbi(self.sequence(observations, times))

    def sample(self, steps: int, seed: int | np.random.Generator | None = None) -> Sample:
        if callable(transitions := self.expanded.matrix):
            raise InputError("a continuous-time model is sampled `at_interval`")
        steps, random = whole_number(steps, "steps", least=0), np.random.default_rng(seed)
        path = np.empty(steps, np.intp)
        path[:1] = random.choice(len(transitions), p=self.expanded.initial)
        cumulative = transitions.cumsum(axis=1)
        walk(cumulative / cumulative[:, -1:], random.random(steps), path)
        path = self.expanded.show_path(path)
        columns = [column for e in self.emissions.values() for column in e.sample(path, random)]
        by_input = dict(zip(self.inputs, columns, strict=True))
        return Sample(path, columns[0] if len(columns) == 1 else by_input)

    def bank(self, max_window: int) -> Bank:
        return Bank(self.expanded, max_window, self.states)

    def encode(self, observations: Observations) -> Floats:
        """(steps, width) numbers that stand for the observations, with NaN for missing."""
        return self._encode(observations).astype(np.float64, copy=False)

    def _encode(self, observations: Observations) -> NDArray[Any]:
        """The same, except that a lone column of indices stays as it is, to save a copy."""
        columns = []
        given = columns_of(observations, self.inputs)
        for (name, input), column in zip(self.inputs.items(), given, strict=True):
            with located(name):
                columns.append(input.encode_many(column).reshape(-1, input.width))
        if len(columns) == 1:
            return columns[0]
        if len({len(column) for column in columns}) > 1:
            lengths = ", ".join(f"{n} {len(c)}" for n, c in zip(self.inputs, columns, strict=True))
            raise InputError(f"the inputs should be equally long: {lengths}")
        return np.hstack(columns, dtype=np.float64)

    def evidence(self, values: Floats) -> Floats:
        """(steps, states) log-likelihoods of encoded values."""
        assert values.shape[1:] == (self.width,)  # the kernels do not check
        total = None
        for name, emission in self.emissions.items():
            part = np.empty((len(values), len(self.states)))
            emission.log_density(np.ascontiguousarray(values[:, self.columns[name]]), part)
            total = part if total is None else np.add(total, part, out=total)
        assert total is not None
        return total

    def sequence(self, observations: Observations, times: ArrayLike | None) -> whole.Sequence:
        values = self._encode(observations)
        seconds = self.seconds(times, len(values)) if self.continuous else None
        return self.encoded_sequence(values, seconds)

    def encoded_sequence(self, values: NDArray[Any], seconds: Floats | None) -> whole.Sequence:
        can_share = values.dtype.kind == "i" and self._by_symbol.size
        return whole.Sequence(
            self.expanded,
            len(values),
            lambda start, stop: self.expanded.hide(self.evidence(values[start:stop])),
            seconds,
            shared=Stretch(self._by_symbol, values[:, 0]) if can_share else None,
        )

    @cached_property
    def _by_symbol(self) -> Floats:
        """The evidence of each symbol of a lone input, unless there is too much of it."""
        (input,) = self.inputs.values()
        symbols = np.arange(len(input.symbols or ()), dtype=np.float64)
        fits = len(symbols) * len(self.expanded.initial) <= MOST_INDEXED_CELLS
        return self.expanded.hide(self.evidence(symbols[:, None])) if fits else np.empty((0, 0))

    def seconds(self, times: ArrayLike | None, steps: int) -> Floats:
        if times is None:
            raise InputError("a continuous-time model needs times, or use `at_interval`")
        given = np.asarray(times)
        if given.dtype.kind == "M":
            given = (given - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        if given.dtype.kind not in "fiu" or given.shape != (steps,) or not np.isfinite(given).all():
            raise InputError(f"times should be {steps} finite seconds or datetime64 values")
        if (backwards := np.flatnonzero(given[1:] < given[:-1])).size:
            raise InputError(f"times go backwards at step {backwards[0] + 1}")
        return given.astype(np.float64)
