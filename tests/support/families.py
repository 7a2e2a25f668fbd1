"""A two-state model for each emission family."""

import numpy as np

from streamhmm import Model

_TILTED = [[1.0, 0.6], [0.6, 2.0]]
EMISSIONS = {
    "categorical": {
        "symbols": ["a", "b", "c"],
        "probabilities": [[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]],
    },
    "bins": {"family": "categorical", "bins": [5.0], "probabilities": [[0.9, 0.1], [0.2, 0.8]]},
    "gaussian": {"mean": [0.0, 3.0], "std": [1.0, 2.0]},
    "poisson": {"rate": [1.0, 6.0]},
    "bernoulli": {"probability": [0.1, 0.8]},
    "student_t": {"mean": [0.0, 5.0], "scale": [1.0, 2.0], "df": [2.0, 5.0]},
    "multivariate_gaussian": {
        "inputs": ["u", "v"],
        "mean": [[0.0, 0.0], [3.0, 1.0]],
        "covariance": [_TILTED, [[2.0, -1.0], [-1.0, 1.0]]],
    },
    "tied": {
        "family": "multivariate_gaussian",
        "inputs": ["u", "v"],
        "mean": [[0.0, 0.0], [3.0, 1.0]],
        "covariance": _TILTED,
    },
    "gaussian_mixture": {
        "weights": [[0.3, 0.7], [0.5, 0.5]],
        "mean": [[-4.0, 0.0], [4.0, 9.0]],
        "std": [[1.0, 0.5], [1.0, 2.0]],
    },
    "joint_mixture": {
        "family": "gaussian_mixture",
        "inputs": ["u", "v"],
        "weights": [[0.3, 0.7], [0.5, 0.5]],
        "mean": [[[-4.0, 0.0], [0.0, 1.0]], [[4.0, 1.0], [9.0, 2.0]]],
        "covariance": [[_TILTED] * 2] * 2,
    },
    "classifier": {"priors": [0.7, 0.3]},
}


def model_of(kind, moves=None, **changes):
    emission = {"family": kind} | EMISSIONS[kind] | changes
    moves = moves or {"transitions": [[0.95, 0.05], [0.1, 0.9]]}
    return Model.from_table({"states": ["low", "high"], **moves, "emissions": {"x": emission}})


def with_gaps(model, steps, seed=0):
    """A path, and its observations with a tenth of each input missing."""
    random = np.random.default_rng(seed)
    path, drawn = model.sample(steps, random)
    columns = drawn if isinstance(drawn, dict) else {"x": drawn}
    for name, column in columns.items():
        columns[name] = column.astype(object if column.dtype.kind == "U" else float)
        columns[name][random.random(steps) < 0.1] = np.nan
    return path, columns
