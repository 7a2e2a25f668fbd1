"""The JSON payloads that we publish."""

import msgspec
import numpy as np

from streamhmm.inference.bank import Piece, Reason
from streamhmm.times import format_time

Probabilities = dict[str, float]

encode = msgspec.json.Encoder().encode


class Smoothed(msgspec.Struct, gc=False):
    """An earlier step, in the light of the steps since."""

    step: int
    state: str
    probabilities: Probabilities


class Estimate(msgspec.Struct, omit_defaults=True, gc=False):
    """The filtered distribution after a step."""

    episode: int
    step: int
    time: str
    state: str
    probabilities: Probabilities
    log_likelihood: float
    surprise: float
    impossible: bool = False
    approximate: bool = False
    smoothed: Smoothed | None = None
    forecast: dict[str, Probabilities] | None = None


class State(msgspec.Struct, omit_defaults=True, gc=False):
    """The likeliest state, when it changes."""

    episode: int
    step: int
    time: str
    state: str
    probability: float
    approximate: bool = False


class Segment(msgspec.Struct, omit_defaults=True, gc=False):
    """Steps from `start` up to, but not including, `end`. `time` is that of the first."""

    state: str
    start: int
    end: int
    time: str
    approximate: bool = False


class Path(msgspec.Struct, gc=False):
    """A final piece of the Viterbi path, and today's guess for the steps after it."""

    episode: int
    start: int
    end: int
    reason: Reason
    segments: list[Segment]
    provisional: list[Segment]


class Anomaly(msgspec.Struct, gc=False):
    """A stream has stopped fitting its model, or fits it again."""

    episode: int
    step: int
    time: str
    anomalous: bool
    score: float
    threshold: float


class Error(msgspec.Struct, omit_defaults=True, gc=False):
    """Something wrong with a message. `suppressed` others of its kind went unreported before it."""

    topic: str
    reason: str
    kind: str
    time: str
    decoder: str
    suppressed: int = 0


def segments(piece: Piece, names: tuple[str, ...]) -> list[Segment]:
    states, first = piece.states, piece.start
    if len(states) > 64:
        starts = [0, *(np.flatnonzero(states[1:] != states[:-1]) + 1).tolist()]
    else:  # where NumPy's overhead is more than the work
        listed = states.tolist()
        starts = [at for at, state in enumerate(listed) if not at or state != listed[at - 1]]
    return [
        Segment(
            names[states.item(start)],
            first + start,
            first + end,
            format_time(piece.times.item(start)),
        )
        for start, end in zip(starts, [*starts[1:], len(states)], strict=False)
    ]
