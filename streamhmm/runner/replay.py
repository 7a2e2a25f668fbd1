"""Replaying a journal, on one machine or in a cluster: doing it unseen, and keeping it short."""

from collections.abc import Iterator
from contextlib import contextmanager

from streamhmm.engine.engine import Engine

_REPLAY_TO_SAVE = 4


@contextmanager
def replaying(engine: Engine) -> Iterator[None]:
    """These steps have had their estimates, and have been counted."""
    outlet = engine.outlet
    outlet.estimates_wanted = False
    yield
    outlet.estimates_wanted = True
    outlet.counts.clear()
    outlet.trouble.clear()


class ReplayCost:
    """The journal's size and processor time since the engine was last saved."""

    def __init__(self, bearable_seconds: float, bearable_size: int) -> None:
        self._bearable_seconds, self._bearable_size = bearable_seconds, bearable_size
        self.saved(0.0)

    def saved(self, seconds: float, size: int = 0) -> None:
        """A costly save raises the limits, so that saving stays a small part of the work."""
        self.seconds, self.size = 0.0, 0
        self._most_seconds = max(self._bearable_seconds, _REPLAY_TO_SAVE * seconds)
        self._most_size = max(self._bearable_size, size)

    @property
    def is_high(self) -> bool:
        return self.seconds > self._most_seconds or self.size > self._most_size
