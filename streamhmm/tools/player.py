"""Publishing many messages at QoS 1, no faster than the daemon takes them.

A broker confirms a message even when it drops it for a subscriber whose queue is full. So pings
go among the messages. They wait in the same queue, and each pong shows how far the daemon is.
"""

import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import msgspec

from streamhmm.mqtt import Link
from streamhmm.protocol.messages import Incoming, Outgoing
from streamhmm.protocol.topics import Topics

_BETWEEN_PINGS = 400  # twice this fits in the queue of 1,000 that Mosquitto has by default
_PATIENCE = 15.0
_FIRST_ANSWER = 0.5


class Player:
    def __init__(
        self, link: Link, topics: Topics, decoder: str, say: Callable[[str], None]
    ) -> None:
        self._link, self._topics, self._ping = link, topics, topics.ping(decoder)
        self._name, self._say = secrets.token_hex(4), say
        self._waiting: list[Outgoing] = []
        self._pings = self._pongs = 0
        self._is_answering = True
        self.sent = 0
        self.status: bytes | None = None

    async def start(self, *, expect_daemon: bool) -> None:
        await self._link.subscribe([self._topics.status, self._topics.pong])
        if expect_daemon:
            await self._listen(_PATIENCE, lambda: self.status == b"online")

    async def play(
        self,
        messages: Iterable[tuple[float, Incoming]],
        speed: float | None,
        on_progress: Callable[[int], None],
    ) -> None:
        """Flat out, or with the messages' times running `speed` times as fast as the clock."""
        began, first = time.monotonic(), None
        for moment, message in messages:
            first = moment if first is None else first
            if speed and (due := began + (moment - first) / speed) > time.monotonic():
                self._publish()
                on_progress(self.sent)
                await self._listen(due - time.monotonic(), lambda: False)
            await self.send(Outgoing(message.topic, message.payload, qos=1))
            if not self._waiting:
                on_progress(self.sent)

    async def send(self, message: Outgoing) -> None:
        self._waiting.append(message)
        self.sent += 1
        if self.sent % _BETWEEN_PINGS == 0:
            self._publish()
            await self._link.flush()
            await self._listen(0, lambda: False)
            if self._is_paced:
                self._pings += 1
                ping = f"ping {self._name}-{self._pings}".encode()
                self._link.publish([Outgoing(self._ping, ping, qos=1)])
                await self._await_pong(self._pings - 1)

    async def finish(self) -> None:
        self._publish()
        await self._link.flush()
        await self._await_pong(self._pings)
        await self._listen(_FIRST_ANSWER, lambda: self.status is not None)

    @property
    def _is_paced(self) -> bool:
        return self._is_answering and self.status == b"online"

    def _publish(self) -> None:
        self._link.publish(self._waiting)
        self._waiting = []

    async def _await_pong(self, number: int) -> None:
        if not await self._listen(_PATIENCE, lambda: self._pongs >= number or not self._is_paced):
            self._is_answering = False
            self._say(
                f"Warning: the daemon does not answer on {self._topics.pong}, so the broker may "
                "drop messages for it. Does it run this config?"
            )

    async def _listen(self, seconds: float, done: Callable[[], bool]) -> bool:
        deadline = time.monotonic() + seconds
        while not done():
            left = deadline - time.monotonic()
            batch = await self._link.receive(left)
            self._link.acknowledge(batch)
            for message in batch:
                self._note(message)
            if left <= 0:
                break
        return done()

    def _note(self, message: Incoming) -> None:
        if message.topic == self._topics.status:
            self.status = message.payload
            return
        with suppress(ValueError, KeyError):  # a pong for someone else
            token = msgspec.json.decode(message.payload, type=dict[str, str])["token"]
            name, _, number = token.partition("-")
            if name == self._name:
                self._pongs = max(self._pongs, int(number))
