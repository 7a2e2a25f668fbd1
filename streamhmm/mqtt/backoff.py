"""How long to wait before connecting again."""

import random
import time
from collections.abc import Callable

_FIRST_DELAY = 0.1
_LONGEST_DELAY = 30.0
_MANY_SHORT_CONNECTIONS = 3
_LARGEST_EXPONENT = 32


class Backoff:
    """Call `connected` when a connection opens, and `delay` after each failure or loss.

    Failed attempts and short connections are counted apart. A broker that restarts makes the
    first kind, whose count any connection resets. Two clients with one id make the second, whose
    count only a connection that outlasts the other client's longest wait resets.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._connected_at: float | None = None
        self._failures = self._short_connections = 0
        self._followed_outage = False

    @property
    def is_dropped_often(self) -> bool:
        """Whether the broker, though it is up, keeps dropping us soon after we connect."""
        return self._short_connections >= _MANY_SHORT_CONNECTIONS and not self._failures

    def connected(self) -> None:
        self._connected_at = self._clock()
        self._followed_outage = self._failures > 0
        self._failures = 0

    def delay(self) -> float:
        if self._connected_at is None:
            self._failures += 1
        elif self._clock() - self._connected_at > _LONGEST_DELAY:
            self._short_connections = 0
        elif not self._followed_outage:
            self._short_connections += 1
        self._connected_at = None
        growth = max(
            1.5 ** min(self._failures, _LARGEST_EXPONENT),
            2.0 ** min(self._short_connections - 1, _LARGEST_EXPONENT),
        )
        return min(_FIRST_DELAY * growth, _LONGEST_DELAY) * random.uniform(0.6, 0.9)
