"""A stream's beliefs and undecided steps as they are stored, apart from the kernels' layout."""

import math
from itertools import accumulate

import msgspec
import numpy as np

from streamhmm.arrays import Floats
from streamhmm.inference.expanded import ExpandedTransitions
from streamhmm.kernels.forward import LEVEL, OFFSET


class Belief(msgspec.Struct, omit_defaults=True, gc=False):
    """Hidden state i and the readings so far have probability m[i] * 2 ** e[i] * exp(offset)."""

    mantissas: list[float]
    exponents: list[float]
    offset: float = 0.0
    level: float = 0.0  # so that offset + level is the log-likelihood

    @classmethod
    def of(cls, filter: Floats, states: int) -> "Belief":
        mantissas, exponents = filter[:2, :states].tolist()
        return cls(mantissas, exponents, filter.item(2, OFFSET), filter.item(2, LEVEL))

    def check(self, states: int) -> None:
        pairs = list(zip(self.mantissas, self.exponents, strict=True))
        if len(pairs) != states or not all(0 <= m < math.inf > e for m, e in pairs):
            raise ValueError("its beliefs do not fit the model")
        if not any(m and e > -math.inf for m, e in pairs):
            raise ValueError("it has no possible state")

    def filter(self, expanded: ExpandedTransitions) -> Floats:
        """Bit for bit the one that it was, if that is a form which these kernels take."""
        pairs, mixing, moved = (
            zip(self.mantissas, self.exponents, strict=True),
            expanded.packed.mixing,
            0.0,
        )
        if all(e == 0 if mixing else m >= 0.5 or e == -math.inf for m, e in pairs):
            filter = expanded.opening.copy()
            filter[:2, : len(self.mantissas)] = self.mantissas, self.exponents
        else:
            mantissas, exponents = np.array(self.mantissas), np.array(self.exponents)
            top = float((exponents + np.frexp(mantissas)[1])[mantissas > 0].max())
            filter, moved = expanded.filter_from(mantissas, exponents - top), top * math.log(2)
        filter[2, OFFSET], filter[2, LEVEL] = self.offset + moved, self.level - moved
        return filter


class Trellis(msgspec.Struct, omit_defaults=True, gc=False):
    states: dict[str, int]  # how many hidden states each has, in the order of the columns
    next_step: int
    time: float  # of the last step
    belief: Belief
    scores: list[float]  # Viterbi's
    pointers: bytes = b""  # little-endian uint16 (undecided steps, hidden states)
    times: bytes = b""  # little-endian float64 (undecided steps,)
    strikes: int = 0  # impossible readings in a row

    def check(self, states: dict[str, int]) -> None:
        """The kernels check nothing, so this refuses all that could lead them astray."""
        count, steps = sum(states.values()), len(self.times) / 8
        self.belief.check(count)
        if self.states != states or len(self.scores) != count or not sum(self.scores) < math.inf:
            raise ValueError("its states are not the model's")
        if (
            len(self.pointers) != 2 * count * steps
            or steps % 1
            or not steps <= self.next_step < 2**62
        ):
            raise ValueError("its undecided steps are miscounted")
        if self.pointers and np.frombuffer(self.pointers, "<u2").max() >= count:
            raise ValueError("its path leads to a state that there is not")

    def in_order_of(self, states: dict[str, int]) -> "Trellis":
        if list(states) == list(self.states):
            return self
        first = dict(zip(self.states, accumulate(self.states.values(), initial=0), strict=False))
        order = [first[name] + nth for name, count in states.items() for nth in range(count)]
        mantissas, exponents, scores = (
            [row[old] for old in order]
            for row in (self.belief.mantissas, self.belief.exponents, self.scores)
        )
        pointers = np.frombuffer(self.pointers, "<u2").reshape(-1, len(order))[:, order]
        return msgspec.structs.replace(
            self,
            states=states,
            belief=Belief(mantissas, exponents, self.belief.offset, self.belief.level),
            scores=scores,
            pointers=np.argsort(order).astype("<u2")[pointers].tobytes(),
        )
