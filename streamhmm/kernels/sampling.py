"""A random walk along a Markov chain."""

from streamhmm.arrays import Floats, Indices
from streamhmm.kernels.compiler import kernel


@kernel
def walk(cumulative: Floats, draws: Floats, path: Indices) -> None:
    """Continue `path` from its first state. Each row of `cumulative` ends in exactly 1."""
    for step in range(1, len(path)):
        state = 0
        while cumulative[path[step - 1], state] <= draws[step]:
            state += 1
        path[step] = state
