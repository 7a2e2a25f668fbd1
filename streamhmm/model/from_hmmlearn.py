"""A fitted hmmlearn model as the contents of a model file, read from its attributes alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamhmm.arrays import Floats
from streamhmm.errors import InputError

_Emissions = dict[str, dict[str, Any]]


def hmmlearn_table(
    source: Any, states: Sequence[str] | None, inputs: Sequence[str] | None
) -> dict[str, Any]:
    kinds = [kind.__name__ for kind in type(source).__mro__ if kind.__name__ in _READERS]
    if not kinds:
        raise InputError(f"{type(source).__name__} is not one of {', '.join(_READERS)}")
    try:
        initial, transitions = _array(source.startprob_), _array(source.transmat_)
        emissions = _READERS[kinds[0]](source, inputs)
    except AttributeError as error:
        raise InputError(f"has no {error.name}; fit it first") from None
    names = [f"s{index}" for index in range(len(initial))] if states is None else list(states)
    return {"states": names, "initial": initial, "transitions": transitions, "emissions": emissions}


def input_names(count: int, given: Sequence[str] | None = None) -> list[str]:
    """Names for the columns of an array."""
    if given is None:
        return ["value"] if count == 1 else [f"x{index}" for index in range(count)]
    if len(set(given)) != count or len(given) != count:
        raise InputError(f"inputs: needs {count} different names, one for each feature")
    return list(given)


def _array(values: Any) -> Floats:
    return np.asarray(values, np.float64)


def _categorical(source: Any, inputs: Sequence[str] | None) -> _Emissions:
    (name,) = input_names(1, inputs)
    return {name: {"family": "categorical", "probabilities": _array(source.emissionprob_)}}


def _poisson(source: Any, inputs: Sequence[str] | None) -> _Emissions:
    rates = _array(source.lambdas_).T
    names = input_names(len(rates), inputs)
    return {n: {"family": "poisson", "rate": rate} for n, rate in zip(names, rates, strict=True)}


def _gaussian(source: Any, inputs: Sequence[str] | None) -> _Emissions:
    # The public `covars_` needs a model that has seen data, and misshapes spherical ones.
    mean, covariance = _array(source.means_), _array(source._covars_)
    names = input_names(mean.shape[1], inputs)
    if source.covariance_type in ("full", "tied") and len(names) > 1:
        joint = {"inputs": names, "mean": mean, "covariance": covariance}
        return {"joint": {"family": "multivariate_gaussian", **joint}}
    std = np.broadcast_to(np.sqrt(covariance).reshape(len(covariance), -1), mean.shape)
    return {
        name: {"family": "gaussian", "mean": mean[:, column], "std": std[:, column]}
        for column, name in enumerate(names)
    }


def _mixture(source: Any, inputs: Sequence[str] | None) -> _Emissions:
    mean, covariance = _array(source.means_), _array(source.covars_)
    states, components, size = mean.shape
    names = input_names(size, inputs)
    if source.covariance_type == "tied":
        covariance = covariance[:, None].repeat(components, axis=1)
    elif source.covariance_type != "full":
        covariance = covariance.reshape(states, components, -1, 1) * np.eye(size)
    table = {"family": "gaussian_mixture", "weights": _array(source.weights_)}
    if size == 1:
        return {names[0]: table | {"mean": mean[..., 0], "std": np.sqrt(covariance[..., 0, 0])}}
    return {"joint": table | {"inputs": names, "mean": mean, "covariance": covariance}}


_READERS = {
    "CategoricalHMM": _categorical,
    "GaussianHMM": _gaussian,
    "GMMHMM": _mixture,
    "PoissonHMM": _poisson,
}
