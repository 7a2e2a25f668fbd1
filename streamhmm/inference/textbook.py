"""The tables that a textbook prints, read off the kernels one step at a time."""

from typing import NamedTuple

import numpy as np

from streamhmm.arrays import Floats, Indices, Pointers
from streamhmm.errors import InputError
from streamhmm.inference.bank import NO_TABLE
from streamhmm.inference.expanded import ExpandedTransitions
from streamhmm.inference.sequence import Sequence
from streamhmm.kernels.forward import OFFSET, forward
from streamhmm.kernels.streams import BEST
from streamhmm.kernels.viterbi import trace, viterbi


class Tables(NamedTuple):
    """Over hidden states, a row for each step."""

    log_alpha: Floats
    log_delta: Floats
    psi: Pointers
    path: Indices


def tables(sequence: Sequence) -> Tables:
    shape = steps, states = sequence.steps, len(sequence.expanded.initial)
    result = Tables(
        np.empty(shape), np.empty(shape), np.empty(shape, np.uint16), np.empty(steps, np.intp)
    )
    packed, stretch = sequence.stretch(0, steps)
    filter, removed = sequence.new_filter(), 0.0
    for step in range(steps):
        one_step = stretch, step, step + 1, 0
        if forward(packed, filter, *one_step, 1, NO_TABLE, NO_TABLE, NO_TABLE) == step:
            raise InputError(f"the observation at step {step} is impossible under the model")
        removed += viterbi(packed, filter[BEST], *one_step, result.psi, step)
        with np.errstate(divide="ignore"):
            log_belief = np.log(filter[0, :states]) + filter[1, :states] * np.log(2)
        result.log_alpha[step] = log_belief + filter[2, OFFSET]
        result.log_delta[step] = filter[BEST, :states] + removed
    trace(result.psi, filter[BEST, :states], result.path)
    return result


def shown(hidden: Tables, expanded: ExpandedTransitions) -> Tables:
    """The same over shown states. Each takes the sum, or the best, of its hidden ones."""
    if (owner := expanded.shown) is None:
        return hidden
    groups = [np.flatnonzero(owner == state) for state in np.unique(owner)]
    best = np.column_stack([group[hidden.log_delta[:, group].argmax(axis=1)] for group in groups])
    pointers = np.take_along_axis(hidden.psi, best, axis=1)
    pointers[0] = 0  # Step 0 has none.
    return Tables(
        np.logaddexp.reduceat(hidden.log_alpha, [group[0] for group in groups], axis=1),
        np.take_along_axis(hidden.log_delta, best, axis=1),
        owner[pointers].astype(np.uint16),
        owner[hidden.path],
    )
