"""Fixed-lag smoothing: what a step's state looks like, a few steps later."""

from dataclasses import replace

import msgspec
import numpy as np

from streamhmm.inference.bank import NO_TABLE
from streamhmm.inference.dynamics import Dynamics
from streamhmm.inference.sequence import expectations, of_evidence
from streamhmm.kernels.compiler import Floats
from streamhmm.kernels.forward import forward


class Lagged(msgspec.Struct, array_like=True, gc=False):
    """A stream's last few steps, oldest first. Arrays are little-endian float64."""

    filter: bytes  # at the oldest step, before what `evidence` still holds for it
    evidence: bytes = b""
    times: bytes = b""


def follow(dynamics: Dynamics, lagged: Lagged, lag: int, row: Floats, time: float) -> Floats | None:
    """Add a step's evidence. Return the probabilities `lag` steps back, if there are that many."""
    lagged.evidence += row.tobytes()
    lagged.times += np.float64(time).tobytes()
    times = np.frombuffer(lagged.times, "<f8")
    if len(times) <= lag:
        return None
    filter = np.frombuffer(lagged.filter, "<f8").reshape(4, -1).copy()
    evidence = np.frombuffer(lagged.evidence, "<f8").reshape(len(times), -1).copy()
    window = replace(of_evidence(dynamics, evidence, times), opening=filter)
    smoothed = dynamics.show(expectations(window, count=False).smoothed[0])

    chain, matrix_of = window.moves(0, 2)
    forward(chain, filter, evidence, matrix_of, 0, 2, 0, 1, NO_TABLE, NO_TABLE, NO_TABLE)
    evidence[1] = 0
    lagged.filter, lagged.evidence = filter.tobytes(), evidence[1:].tobytes()
    lagged.times = lagged.times[8:]
    return smoothed
