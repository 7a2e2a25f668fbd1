"""Holding ticks back while readings that waited at the broker are still coming in."""

import math
import time

_QUIET_SECONDS = 1.0  # without an old reading, after which a backlog is over
_LONGEST_BACKLOG = 600.0


class Backlog:
    """Only an absence of ours starts one, so a device with stale times cannot stop the clock."""

    def __init__(self) -> None:
        self._over_at = self._given_up_at = -math.inf

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._over_at - time.monotonic())

    def expect(self) -> None:
        """We have not been taking readings for a while."""
        self._given_up_at = time.monotonic() + _LONGEST_BACKLOG
        self.goes_on()

    def goes_on(self) -> None:
        self._over_at = min(time.monotonic() + _QUIET_SECONDS, self._given_up_at)
