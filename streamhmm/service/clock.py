"""The machine's clock, with time that has passed told apart from a clock that was set."""

import time

_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # it runs on through a suspend
_LEAST_STEP = 1.0  # seconds
_WAIT_FOR_TIME_SYNC = 900.0


class MachineClock:
    """A clock that starts before our last turn is probably not set yet, as on a Pi at boot.

    Until it is, we count on from that turn, so that no time is taken twice.
    """

    def __init__(self, last_turn: float) -> None:
        wall, steady = time.time(), time.clock_gettime(_STEADY)
        self._origin, self._lead = wall - steady, max(0.0, last_turn - wall)
        self._given_up_at, self._last, self._set_by = steady + _WAIT_FOR_TIME_SYNC, last_turn, 0.0

    @property
    def is_unsure(self) -> bool:
        return self._lead > _LEAST_STEP

    def now(self) -> float:
        """It goes back only where the clock was set."""
        wall, steady = time.time(), time.clock_gettime(_STEADY)
        moved, self._origin = wall - steady - self._origin, wall - steady
        if abs(moved) > _LEAST_STEP or (self._lead and steady > self._given_up_at):
            moved, self._lead = moved - self._lead, 0.0
            self._last, self._set_by = self._last + moved, self._set_by + moved
        self._last = max(self._last, wall + self._lead)
        return self._last

    def take_step(self) -> float:
        """By how much it was set since the last call."""
        by, self._set_by = self._set_by, 0.0
        return by
