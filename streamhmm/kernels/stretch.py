"""What the recursions are told about some consecutive steps."""

from typing import NamedTuple

import numpy as np

from streamhmm.arrays import Floats, Indices
from streamhmm.kernels.compiler import inline
from streamhmm.kernels.lanes import MAX_STATES

NO_TRANSITION = -1
UNINDEXED: Indices = np.empty(0, np.intp)
MOST_INDEXED_CELLS = MAX_STATES


class Stretch(NamedTuple):
    evidence: Floats  # (rows, states) log-likelihoods
    row_of: Indices = UNINDEXED  # by step, where steps share a few rows; else each has its own
    matrix_of: Indices = UNINDEXED  # by step, where several matrices are packed


@inline
def row_at(stretch: Stretch, step: int) -> int:
    return int(stretch.row_of[np.uintp(step)]) if stretch.row_of.size else step


@inline
def matrix_at(stretch: Stretch, step: int, opening: int) -> int:
    """The matrix that leads into `step`. None leads into `opening`, an episode's first."""
    if step == opening:
        return NO_TRANSITION
    return int(stretch.matrix_of[np.uintp(step)]) if stretch.matrix_of.size else 0
