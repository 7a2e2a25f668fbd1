"""Holding ticks back while readings that waited at the broker are still coming in."""

import msgspec

_QUIET_SECONDS = 1.0  # without an old reading, after which a backlog is over
_LONGEST_BACKLOG = 600.0


class Backlog(msgspec.Struct):
    """Only an absence of ours starts one, so a device with stale times cannot stop the clock."""

    over_at: float = 0.0
    given_up_at: float = 0.0

    def expect(self, now: float) -> None:
        self.over_at, self.given_up_at = now + _QUIET_SECONDS, now + _LONGEST_BACKLOG

    def goes_on(self, now: float) -> None:
        self.over_at = min(now + _QUIET_SECONDS, self.given_up_at)
