"""Finding the end of what waited for us at the broker.

A broker keeps a session's messages in order. So we send ourselves a marker, an empty command, and
all that comes before it has waited.
"""

import secrets
import time

from streamhmm.config.setup import Setup
from streamhmm.protocol.messages import Incoming, Outgoing

RETRY_SECONDS = 0.5  # a full queue drops the marker
_TRIES, _QUIET_TRIES = 20, 3  # after which the broker is taken not to pass markers on


class Absence:
    def __init__(self, since: float, setup: Setup) -> None:
        self.since, self.lost_markers = since, 0
        self._topics, self._decoder = setup.topics, next(iter(setup.decoders))
        self._markers: list[str] = []
        self._sent_at, self._quiet_tries = 0.0, 0

    @property
    def is_marker_overdue(self) -> bool:
        return time.monotonic() >= self._sent_at + RETRY_SECONDS

    def next_marker(self) -> Outgoing:
        self._markers.append(self._topics.ping(self._decoder, f"-{secrets.token_hex(4)}"))
        self._sent_at, self._quiet_tries = time.monotonic(), self._quiet_tries + 1
        return Outgoing(self._markers[-1], b'""', qos=1)

    def end_in(self, batch: list[Incoming]) -> int | None:
        """How many of these messages waited, if no more did."""
        for index, message in enumerate(batch):
            if message.topic in self._markers:
                self.lost_markers = self._markers.index(message.topic)
                return index + 1
        if batch:
            self._quiet_tries = 0
        is_hopeless = len(self._markers) > _TRIES or self._quiet_tries > _QUIET_TRIES
        return len(batch) if is_hopeless else None
