"""Pings, which reveal a broker that has gone silent, or has lost an answer that it owes us.

Both checks count rounds and not seconds, so that a stall of our own never looks like the broker's.
"""

import asyncio
from collections.abc import Callable

from streamhmm.service.mqtt.errors import AnswerLost, LinkError

_SILENT_PINGS = 2
_ROUND_SECONDS = 1.0
_ROUNDS_OF_GRACE = 3  # for a broker that answers a ping while it still stores a message


class Pulse:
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
        self._pings = self._answers = self._silent_pings = 0
        self._tasks: list[asyncio.Task[None]] = []

    def start(self, keepalive: float) -> None:
        watches = self._keep_alive(keepalive / 2), self._miss_answers()
        self._tasks = [asyncio.create_task(watch) for watch in watches]

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    def heard(self) -> None:
        """The broker has shown some sign of life."""
        self._silent_pings = 0

    def answered(self) -> None:
        self._answers += 1

    def _ping(self) -> None:
        self._pings += 1
        self._send_ping()

    async def _keep_alive(self, interval: float) -> None:
        await asyncio.sleep(interval)
        while self._silent_pings < _SILENT_PINGS:
            self._silent_pings = self._silent_pings + 1 if self._is_reading() else 0
            self._ping()
            await asyncio.sleep(interval)
        self._on_lost(LinkError("the broker went silent for longer than keepalive"))

    async def _miss_answers(self) -> None:
        # With a full queue Mosquitto drops packets of every kind, and a message whose answer it
        # has dropped would hold up all later ones for good. An answer may also just be behind a
        # backlog, but not once the broker has answered a later ping.
        oldest, pings_before, overdue = None, 0, 0
        while overdue < _ROUNDS_OF_GRACE:
            await asyncio.sleep(_ROUND_SECONDS)
            if (awaited := self._awaited()) is None or awaited != oldest:
                oldest, pings_before, overdue = awaited, self._pings, 0
            elif self._answers <= pings_before:
                self._ping()
            elif self._is_reading():
                overdue += 1
        cause = "the broker dropped its answer to a message; raise its max_queued_messages"
        self._on_lost(AnswerLost(cause))
