"""How a model's hidden state moves, in the form that the kernels take."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from streamhmm.arrays import Floats, Indices
from streamhmm.kernels.lanes import aligned_zeros
from streamhmm.kernels.packed import PackedMatrix, pack, padded
from streamhmm.kernels.streams import BEST

# From each step's previous time and time, to some matrices and the one that each step takes.
ByTime = Callable[[Floats, Floats], tuple[Floats, Indices]]

_CELLS_AT_ONCE = 1 << 15  # keeps a stretch's evidence in the processor's cache


def first_helpers(shown: Indices) -> Indices:
    """Each shown state's first hidden state."""
    return np.flatnonzero(np.diff(shown, prepend=-1))


@dataclass(frozen=True, eq=False)
class ExpandedTransitions:
    """The recursions run on hidden states. Users see shown states, each one or more hidden ones."""

    initial: Floats  # over hidden states
    matrix: Floats | ByTime
    shown: Indices | None = None  # ascending; None where the two are the same
    _ahead: dict[int, Floats] = field(default_factory=dict, init=False)  # matrices, by steps

    @cached_property
    def timed(self) -> bool:
        return callable(self.matrix)

    @cached_property
    def rows_at_once(self) -> int:
        states = len(self.initial)
        return max(16, _CELLS_AT_ONCE // states ** (2 if self.timed else 1))

    @cached_property
    def packed(self) -> PackedMatrix:
        """For a timed model, a stand-in of the right size."""
        if callable(self.matrix):
            return pack(np.eye(len(self.initial))[None], constant=False)
        return pack(self.matrix[None], constant=True)

    @cached_property
    def reverse(self) -> PackedMatrix:
        if callable(self.matrix):
            return self.packed
        return pack(self.matrix.T[None], constant=True)

    def moves(
        self, previous: Floats, times: Floats, reverse: bool = False
    ) -> tuple[PackedMatrix, Indices]:
        """The packed matrices for some steps of a timed model, and which each takes."""
        assert callable(self.matrix)
        matrices, matrix_of = self.matrix(previous, times)
        return pack(matrices.transpose(0, 2, 1) if reverse else matrices, constant=False), matrix_of

    @cached_property
    def opening(self) -> Floats:
        """The filter of a stream before its first step."""
        return self.filter_from(self.initial)

    @cached_property
    def ignorance(self) -> Floats:
        return self.filter_from(np.full_like(self.initial, 1 / len(self.initial)))

    def reopening(self, evidence: Floats) -> Floats:
        """The same after a run of impossible readings: from anywhere, if the last one needs it."""
        return self.opening if np.isfinite(evidence[self.initial > 0]).any() else self.ignorance

    def filter_from(self, weights: Floats, exponents: Floats | float = 0.0) -> Floats:
        """A filter that believes `weights * 2 ** exponents`, which sum to 1."""
        states = len(weights)
        filter = aligned_zeros(4, padded(states))
        fraction, whole = np.frexp(weights)
        exponent = np.where(weights > 0, whole - 1 + exponents, -np.inf)
        if self.packed.mixing:
            filter[0, :states] = 2 * fraction * np.exp2(exponent)
        else:
            filter[0, :states] = 2 * fraction
            filter[1, :states], filter[1, states:] = exponent, -np.inf
        filter[BEST] = -np.inf
        np.log(weights, out=filter[BEST, :states], where=weights > 0)
        return filter

    def hide(self, evidence: Floats) -> Floats:
        return evidence if self.shown is None else evidence.take(self.shown, axis=1)

    def show(self, probabilities: Floats) -> Floats:
        if self.shown is None:
            return probabilities
        return np.add.reduceat(probabilities, self._firsts, axis=-1)

    @cached_property
    def _firsts(self) -> Indices:
        assert self.shown is not None
        return first_helpers(self.shown)

    def show_path(self, path: Indices) -> Indices:
        return path if self.shown is None else self.shown[path]

    def forecast(self, filtered: Floats, steps: int) -> Floats:
        """Shown probabilities `steps` after hidden ones, for a model that is not timed."""
        if steps not in self._ahead:
            self._ahead[steps] = self.show(np.linalg.matrix_power(np.asarray(self.matrix), steps))
        # Not BLAS, whose rounding depends on how many rows there are.
        forecast: Floats = np.einsum("...i,ij->...j", filtered, self._ahead[steps])
        return forecast
