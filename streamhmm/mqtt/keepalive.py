"""Pings, which reveal a broker that has gone silent, or has dropped packets meant for us.

With a full queue Mosquitto drops packets of every kind. A confirmation that it drops, or a reading
that it counts as sent, keeps its place in a window until we reconnect, and a few fill the window.

The checks count rounds and not seconds, so that a stall of our own never looks like the broker's.
"""

import asyncio
import time
from collections.abc import Callable

from streamhmm.mqtt.errors import AnswerLost, LinkError

_SILENT_PINGS = 2
_ROUND_SECONDS = 1.0
_ROUNDS_OF_GRACE = 3  # for a broker that answers a ping while it still stores a message
_FLOOD_BYTES = 1 << 16  # in one read, which shows that more was waiting
_FLOOD_PING_SECONDS = 0.1
_QUIET_BYTES = 1 << 13  # in one round, which shows that nothing is waiting
_MOST_PINGS_AT_ONCE = 100
_ADVICE = "raise its max_queued_messages"


class Keepalive:
    """`awaited` gives the number of our oldest message that has no answer yet, or None."""

    def __init__(
        self,
        ping: Callable[[], None],
        is_reading: Callable[[], bool],
        awaited: Callable[[], int | None],
        on_lost: Callable[[LinkError], object],
    ) -> None:
        self._send_ping, self._is_reading = ping, is_reading
        self._awaited, self._on_lost = awaited, on_lost
        self._pings = self._answers = self._silent_pings = self._bytes = 0
        self._flooded_at = 0.0
        self._tasks: list[asyncio.Task[None]] = []

    def start(self, keepalive: float) -> None:
        watches = self._keep_alive(keepalive / 2), self._watch_confirmations(), self._watch_pings()
        self._tasks = [asyncio.create_task(watch) for watch in watches]

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    def heard(self) -> None:
        """The broker has shown some sign of life."""
        self._silent_pings = 0

    def received(self, size: int) -> None:
        self._bytes += size
        if size >= _FLOOD_BYTES and time.monotonic() - self._flooded_at > _FLOOD_PING_SECONDS:
            self._flooded_at = time.monotonic()
            self.ping()  # If the broker is dropping readings, it drops some of the answers too.

    def answered(self) -> None:
        self._answers += 1

    def ping(self) -> None:
        self._pings += 1
        self._send_ping()

    async def _keep_alive(self, interval: float) -> None:
        await asyncio.sleep(interval)
        while self._silent_pings < _SILENT_PINGS:
            self._silent_pings = self._silent_pings + 1 if self._is_reading() else 0
            self.ping()
            await asyncio.sleep(interval)
        self._on_lost(LinkError("the broker went silent for longer than keepalive"))

    async def _watch_confirmations(self) -> None:
        """One may just be behind a backlog, but not once the broker has answered a later ping."""
        oldest, pings_before, overdue = None, 0, 0
        while overdue < _ROUNDS_OF_GRACE:
            await asyncio.sleep(_ROUND_SECONDS)
            if (awaited := self._awaited()) is None or awaited != oldest:
                oldest, pings_before, overdue = awaited, self._pings, 0
            elif self._answers <= pings_before:
                # Answers all look alike, so those that were dropped have to be made up for.
                for _ in range(min(pings_before + 1 - self._answers, _MOST_PINGS_AT_ONCE)):
                    self.ping()
            elif self._is_reading():
                overdue += 1
        self._on_lost(AnswerLost(f"the broker dropped its answer to a message; {_ADVICE}"))

    async def _watch_pings(self) -> None:
        """On a quiet line, a broker that answers a new ping owes no answer to an old one."""
        while True:
            if await self._is_quiet() and (answers := self._answers) < self._pings:
                self.ping()
                pings = self._pings
                if await self._is_quiet() and answers < self._answers < pings:
                    break
        self._on_lost(AnswerLost(f"the broker dropped packets meant for us; {_ADVICE}"))

    async def _is_quiet(self) -> bool:
        before = self._bytes
        await asyncio.sleep(_ROUND_SECONDS)
        return self._is_reading() and self._bytes - before < _QUIET_BYTES
