"""One machine of the demo: what it did, and what a threshold and the daemon made of it."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable
from itertools import islice
from operator import itemgetter

import msgspec

from streamhmm.demo.washers import READINGS_A_MINUTE, washer
from streamhmm.protocol import results

THRESHOLD_WATTS = 5
_MINUTES_KEPT = 500


class Verdict:
    """Running or not, over the steps up to `end`. Only its recent past is kept."""

    def __init__(self) -> None:
        self._turns: deque[tuple[int, bool]] = deque(maxlen=_MINUTES_KEPT * READINGS_A_MINUTE)
        self.changes = self.end = 0

    @property
    def running(self) -> bool | None:
        return self._turns[-1][1] if self._turns else None

    def note(self, step: int, running: bool) -> None:
        if running != self.running:
            self.changes += bool(self._turns)
            self._turns.append((step, running))
        self.end = max(self.end, step + 1)

    def follow(self, segments: Iterable[results.Segment]) -> None:
        for segment in segments:
            self.note(segment.start, segment.state == "running")
            self.end = segment.end

    def during(self, minute: int) -> list[bool]:
        """Each answer that it gave in that minute, in order."""
        start = minute * READINGS_A_MINUTE
        first, stop = (
            bisect_right(self._turns, step, key=itemgetter(0))
            for step in (start, start + READINGS_A_MINUTE - 1)
        )
        turns = range(max(first - 1, 0), stop) if start < self.end else ()
        return [self._turns[index][1] for index in turns]


class Machine:
    def __init__(self, name: str, seed: int, first_wait: int) -> None:
        self.name, self._readings = name, washer(seed, first_wait)
        self.truth, self.threshold = Verdict(), Verdict()
        self.estimate, self.path, self.provisional = Verdict(), Verdict(), Verdict()
        self.mean_watts: deque[float] = deque(maxlen=_MINUTES_KEPT)  # by minute
        self.watts, self.probability = 0.0, 0.0  # the newest reading, and P(running) after it
        self.minutes = 0
        self.is_ended = False

    def next_minute(self) -> list[float]:
        minute = list(islice(self._readings, READINGS_A_MINUTE))
        for step, (watts, running) in enumerate(minute, self.minutes * READINGS_A_MINUTE):
            self.truth.note(step, running)
            self.threshold.note(step, watts >= THRESHOLD_WATTS)
        readings = [watts for watts, _ in minute]
        self.mean_watts.append(sum(readings) / len(readings))
        self.watts = readings[-1]
        self.minutes += 1
        return readings

    def hear(self, kind: str, payload: bytes) -> None:
        """Take one of the daemon's results."""
        if kind == "estimate":
            estimate = msgspec.json.decode(payload, type=results.Estimate)
            self.probability = estimate.probabilities["running"]
            self.estimate.end = max(self.estimate.end, estimate.step + 1)
        elif kind == "state":
            state = msgspec.json.decode(payload, type=results.State)
            self.estimate.note(state.step, state.state == "running")
        elif kind == "path":
            path = msgspec.json.decode(payload, type=results.Path)
            self.path.follow(path.segments)
            self.provisional, self.is_ended = Verdict(), path.reason == "ended"
            self.provisional.follow(path.provisional)
