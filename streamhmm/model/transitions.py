"""How states follow each other: by step or in continuous time, with or without shortest stays."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from streamhmm.arrays import Floats, Indices
from streamhmm.errors import InputError
from streamhmm.inference.expanded import ExpandedTransitions, first_helpers
from streamhmm.kernels.lanes import MAX_STATES

_STAGES = 32  # a shortest stay in real time is counted off in this many parts


@dataclass(frozen=True, eq=False)
class Transitions:
    matrix: Floats  # (from, to): probabilities, or rates per second with a zero diagonal
    continuous: bool = False
    # Shortest stays by state. One model uses only one of these.
    min_steps: dict[int, int] = field(default_factory=dict)
    min_seconds: dict[int, float] = field(default_factory=dict)

    @property
    def timed(self) -> bool:
        """Whether a step depends on the time since the one before."""
        return self.continuous or bool(self.min_seconds)

    def at_interval(self, seconds: float) -> "Transitions":
        """The same transitions, seen every `seconds`."""
        steps = {
            state: math.ceil(stay / seconds - 1e-9) for state, stay in self.min_seconds.items()
        }
        matrix = self.across(np.array([seconds]))[0] if self.continuous else self.matrix
        return replace(
            self, matrix=matrix, continuous=False, min_steps=self.min_steps | steps, min_seconds={}
        )

    def expand(self, initial: Floats) -> ExpandedTransitions:
        if len(self._shown) == len(initial):
            return ExpandedTransitions(initial, self._by_time if self.timed else self.matrix)
        hidden = np.zeros(len(self._shown))
        hidden[self._firsts] = initial
        if self.timed:
            return ExpandedTransitions(hidden, self._by_time, self._shown)
        one_step = np.ones((1, len(initial)), np.intp)
        return ExpandedTransitions(
            hidden, self._with_helpers(self.matrix[None], one_step)[0], self._shown
        )

    def _by_time(self, previous: Floats, times: Floats) -> tuple[Floats, Indices]:
        gaps, matrix_of = np.unique(np.maximum(times - previous, 0), return_inverse=True)
        matrices = self.across(gaps) if self.continuous else np.array([self.matrix] * len(gaps))
        if len(self._shown) == len(self.matrix):
            return matrices, matrix_of
        progress = np.ones((len(times), len(self.matrix)), np.intp)
        for state, stay in self.min_seconds.items():
            part = stay / _STAGES
            progress[:, state] = np.clip(times // part - previous // part, 0, _STAGES + 1)
        return self._with_helpers(matrices[matrix_of], progress), np.arange(len(times))

    def across(self, gaps: Floats) -> Floats:
        """exp(rates * gap) for each gap, by uniformisation, which never subtracts."""
        pace, powers = self._uniformised
        halvings = np.maximum(np.frexp(pace * gaps)[1], 0)
        jumps = np.ldexp(pace * gaps, -halvings)[:, None]
        weights = np.cumprod(jumps / np.arange(1, len(powers)), axis=1)
        matrices: Floats = powers[0] + np.einsum("gk,kij->gij", weights, powers[1:])
        matrices /= matrices.sum(axis=2, keepdims=True)
        for done in range(halvings.max()):
            short = halvings > done
            squares = matrices[short] @ matrices[short]
            matrices[short] = squares / squares.sum(axis=2, keepdims=True)
        return matrices

    @cached_property
    def _uniformised(self) -> tuple[float, Floats]:
        """The rate of a clock at least as quick as any state, and its jump matrix's powers."""
        leaving = self.matrix.sum(axis=1)
        pace = float(leaving.max()) or 1.0
        jump = (self.matrix + np.diag(pace - leaving)) / pace
        powers = [np.eye(len(jump))]
        for _ in range(18 + min(len(jump), 14)):
            powers.append(powers[-1] @ jump)
        return pace, np.array(powers)

    @cached_property
    def _shown(self) -> Indices:
        """A state with a shortest stay is a row of helpers, and only the last may be left."""
        lengths = [
            _STAGES + 1 if state in self.min_seconds else max(1, self.min_steps.get(state, 1))
            for state in range(len(self.matrix))
        ]
        if sum(lengths) > MAX_STATES:
            raise InputError(
                f"min_dwell: needs {sum(lengths)} states, one for each step of a shortest stay,"
                f" and the limit is {MAX_STATES}; shorten the stays or lengthen the tick"
            )
        return np.repeat(np.arange(len(lengths)), lengths)

    @cached_property
    def _firsts(self) -> Indices:
        return first_helpers(self._shown)

    def _with_helpers(self, matrices: Floats, progress: Indices) -> Floats:
        """Matrices over hidden states, in which a stay moves `progress` helpers on."""
        shown, firsts, hidden = self._shown, self._firsts, np.arange(len(self._shown))
        last = (np.append(firsts[1:], len(shown)) - 1)[shown]
        free = np.zeros((len(matrices), len(shown), len(shown)))
        free[:, :, firsts] = matrices[:, shown]
        free[:, hidden, firsts[shown]] = 0
        free[:, hidden, last] = matrices[:, shown, shown]
        target = hidden + progress[:, shown]
        which, waiting = np.nonzero((target <= last) & (hidden < last))
        free[which, waiting] = 0
        free[which, waiting, target[which, waiting]] = 1
        return free
