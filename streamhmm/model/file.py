"""The model file's keys, and the way from them to a model's parts and back."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field

from streamhmm.arrays import Floats
from streamhmm.errors import InputError, quoted
from streamhmm.kernels.lanes import MAX_STATES
from streamhmm.model.anomaly import AnomalyAlarm
from streamhmm.model.emissions import read_emission
from streamhmm.model.emissions.base import Emission
from streamhmm.model.parameters import (
    Listed,
    by_name,
    distinct,
    distribution,
    distributions,
    in_order,
    numbers,
    require,
)
from streamhmm.model.transitions import Transitions
from streamhmm.schema import Section, format_duration, located, parse_duration


def _spelled(name: object) -> object:
    return str(name) if isinstance(name, int | np.integer) and not isinstance(name, bool) else name


_Name = Annotated[
    str, Field(min_length=1), BeforeValidator(_spelled, json_schema_input_type=str | int)
]


class ModelFile(Section):
    states: Annotated[list[_Name], Field(min_length=1, max_length=MAX_STATES)]
    initial: Listed = None
    transitions: Listed = None
    rates: Listed = None
    mean_dwell: Listed = None
    next: Listed = None
    min_dwell: Listed = None
    emissions: Annotated[dict[str, dict[str, Any]], Field(min_length=1)]
    anomaly: AnomalyAlarm | None = None


class Parts(NamedTuple):
    states: Sequence[str]
    initial: Floats
    transitions: Transitions
    emissions: Mapping[str, Emission]
    anomaly: AnomalyAlarm | None


def read_parts(table: Mapping[str, Any]) -> Parts:
    file = ModelFile.model_validate(table)
    with located("states"):
        states = distinct(file.states)
    with located("initial"):
        uniform = np.full(len(states), 1 / len(states))
        initial = uniform if file.initial is None else distribution(file.initial, states)
    transitions = _read_transitions(file, states)
    emissions = {}
    for name, emission in file.emissions.items():
        with located(f"emissions.{name}"):
            emissions[name] = read_emission(emission, states)
    return Parts(states, initial, transitions, emissions, file.anomaly)


def _read_transitions(file: ModelFile, states: Sequence[str]) -> Transitions:
    if sum(given is not None for given in (file.transitions, file.rates, file.mean_dwell)) != 1:
        raise InputError("needs exactly one of transitions, rates and mean_dwell")
    if file.next is not None and file.mean_dwell is None:
        raise InputError("next: goes only with mean_dwell")
    with located("min_dwell"):
        min_steps, min_seconds = _read_stays(file.min_dwell, states)
        if min_steps and file.transitions is None:
            raise InputError('a continuous-time model takes durations, such as "10m", not steps')
    if file.transitions is not None:
        with located("transitions"):
            matrix = distributions(file.transitions, states, states)
    elif file.rates is not None:
        with located("rates"):
            matrix = _read_rates(file.rates, states)
    else:
        matrix = _read_dwell(file, states, min_seconds)
    return Transitions(matrix, file.transitions is None, min_steps, min_seconds)


def _read_stays(given: Any, states: Sequence[str]) -> tuple[dict[int, int], dict[int, float]]:
    steps, seconds = {}, {}
    for index, stay in enumerate([] if given is None else in_order(given, states, absent=0)):
        with located(states[index]):
            if type(stay) is not int or stay < 0:
                seconds[index] = parse_duration(stay)
            elif stay:
                steps[index] = stay
    return steps, {index: stay for index, stay in seconds.items() if stay}


def _read_rates(given: Any, states: Sequence[str]) -> Floats:
    rates = np.empty((len(states), len(states)))
    for index, row in enumerate(in_order(given, states, absent={})):
        with located(states[index]):
            rates[index] = numbers(row, states, absent=0.0)
            own, rates[index, index] = rates[index, index], 0
            require(rates[index] >= 0, rates[index], states, "0 or more")
            # Textbooks put minus the row's sum on the diagonal.
            if own and not np.isclose(own, -rates[index].sum(), rtol=1e-3, atol=0):
                raise InputError(f"the rate to itself should be 0, not {own:g}")
    return rates


def _read_dwell(file: ModelFile, states: Sequence[str], min_seconds: dict[int, float]) -> Floats:
    with located("mean_dwell"):
        dwells = in_order(file.mean_dwell, states)
    with located("next"):
        successors = in_order({} if file.next is None else file.next, states, absent=False)
    rates = np.zeros((len(states), len(states)))
    for index, (state, dwell, successor) in enumerate(zip(states, dwells, successors, strict=True)):
        if dwell == "forever":
            continue
        with located(f"mean_dwell: {state}"):
            # The mean covers the whole stay, of which the shortest stay is the first part.
            free = parse_duration(dwell) - min_seconds.get(index, 0)
            if free <= 0:
                raise InputError(f"{quoted(dwell)} should be longer than 0s and than its min_dwell")
        with located(f"next: {state}"):
            if successor is False:
                shares = (np.arange(len(states)) != index) / max(1, len(states) - 1)
            elif isinstance(successor, str):
                shares = distribution({successor: 1}, states)
            else:
                shares = distribution(successor, states)
            if shares[index]:
                raise InputError("a state cannot follow itself; mean_dwell says how long it lasts")
        rates[index] = shares / free
    return rates


def write_parts(parts: Parts) -> dict[str, Any]:
    """Plain values that `read_parts` reads back exactly."""
    states, transitions = parts.states, parts.transitions
    rows = [
        {states[to]: float(row[to]) for to in np.flatnonzero(row).tolist()}
        for row in transitions.matrix
    ]
    table: dict[str, Any] = {
        "states": list(states),
        "initial": by_name(states, parts.initial),
        "rates" if transitions.continuous else "transitions": by_name(states, rows),
    }
    stays = transitions.min_steps | {
        i: format_duration(stay) for i, stay in transitions.min_seconds.items()
    }
    if stays:
        table["min_dwell"] = {states[index]: stay for index, stay in stays.items()}
    table["emissions"] = {
        name: {"family": emission.family, **emission.to_table(states)}
        for name, emission in parts.emissions.items()
    }
    if parts.anomaly is not None:
        table["anomaly"] = parts.anomaly.model_dump(exclude_none=True)
    return table
