"""Finds out which messages make a broker hang up, which is MQTT 3.1.1's only way to refuse one.

Sent again at each connection, such a message would block all others. So once a broker keeps
hanging up, every message is sent at QoS 1, which shows what was unanswered at the next hang-up.
Those topics are then tried one at a time. A message that is hung up on alone, twice, is refused.
"""

import math
import re
import time
from collections.abc import Callable

from streamhmm.protocol.messages import Outgoing

_HANG_UPS_BEFORE_SEARCH = 3
_SEARCH_SECONDS = 600.0  # after the last hang-up
_REFUSAL_SECONDS = 3600.0  # after which the broker's rules may have changed
_unusual_characters = re.compile(r"[^A-Za-z0-9/_-]").findall

# A topic, or the unusual characters in one. A broker that takes no space takes none in any topic.
_Cause = str | frozenset[str]


class Refusals:
    """Outlives connections. Give the same one to each `connect`."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._hang_ups, self._hung_up_at = 0, -math.inf
        self._suspects: set[str] = set()
        self._failed_once: set[_Cause] = set()
        self._refused: dict[_Cause, tuple[int, float]] = {}  # from what size, and until when
        self._taken_characters: set[str] = set()
        self._largest_taken = 0

    @property
    def is_searching(self) -> bool:
        is_recent = self._clock() < self._hung_up_at + _SEARCH_SECONDS
        return is_recent and self._hang_ups >= _HANG_UPS_BEFORE_SEARCH

    @property
    def has_refused(self) -> bool:
        return bool(self._refused)

    def is_suspect(self, message: Outgoing) -> bool:
        return message.topic in self._suspects

    def is_refused(self, message: Outgoing) -> bool:
        if (refusal := self._refused.get(cause := self._cause(message))) is None:
            return False
        if self._clock() >= refusal[1]:
            del self._refused[cause]
            return False
        return len(message.payload) >= refusal[0]

    def taken(self, message: Outgoing) -> None:
        self._suspects.discard(message.topic)
        self._failed_once.discard(self._cause(message))
        self._taken_characters.update(_unusual_characters(message.topic))
        self._largest_taken = max(self._largest_taken, len(message.payload))

    def hung_up(self, unanswered: list[Outgoing], alone: Outgoing | None) -> None:
        """`alone` was the only message on its way, to a broker that had just taken another."""
        if self._clock() >= self._hung_up_at + _SEARCH_SECONDS:
            self.unreachable()
        self._hang_ups, self._hung_up_at = self._hang_ups + 1, self._clock()
        self._suspects.update([message.topic for message in unanswered])
        if alone is None:
            return
        if (cause := self._cause(alone)) not in self._failed_once:
            self._failed_once.add(cause)
            return
        self._failed_once.remove(cause)
        size = len(alone.payload) if len(alone.payload) > self._largest_taken else 0
        self._refused[cause] = size, self._clock() + _REFUSAL_SECONDS

    def unreachable(self) -> None:
        """The broker was going down, so its hang-ups say nothing about our messages."""
        self._hang_ups, self._suspects, self._failed_once = 0, set(), set()

    def _cause(self, message: Outgoing) -> _Cause:
        untried = frozenset(_unusual_characters(message.topic)) - self._taken_characters
        return untried or message.topic
