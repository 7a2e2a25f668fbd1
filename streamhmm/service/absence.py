"""Finding the end of what waited for us at the broker.

A broker keeps a session's messages in order. So we send ourselves an empty command, and all that
comes before it has waited.
"""

import secrets
import time

from streamhmm.config.setup import Setup
from streamhmm.protocol.messages import Incoming, Outgoing

RETRY_SECONDS = 0.5  # a full queue drops the marker
_TRIES, _QUIET_TRIES = 20, 3  # after which the broker is taken not to pass markers on


class Absence:
    def __init__(self, since: float, setup: Setup) -> None:
        self.since = since
        topic = setup.topics.ping(next(iter(setup.decoders)), f"-{secrets.token_hex(4)}")
        self.marker = Outgoing(topic, b'""', qos=1)
        self._sent_at, self._tries, self._quiet_tries = time.monotonic(), 1, 1

    def end_in(self, batch: list[Incoming]) -> int | None:
        """How many of these messages waited, if no more did."""
        for index, message in enumerate(batch):
            if message.topic == self.marker.topic:
                return index + 1
        if batch:
            self._quiet_tries = 0
        return len(batch) if self._tries > _TRIES or self._quiet_tries > _QUIET_TRIES else None

    def is_marker_overdue(self) -> bool:
        """If so, the caller sends it again."""
        if time.monotonic() < self._sent_at + RETRY_SECONDS:
            return False
        self._sent_at = time.monotonic()
        self._tries, self._quiet_tries = self._tries + 1, self._quiet_tries + 1
        return True
