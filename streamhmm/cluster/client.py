"""nats-py, with a way to take and send messages in bulk.

It spends several objects and awaits on each message, more than a whole step costs us. This is the
only file that touches its private parts.
"""

import asyncio
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import msgspec
import nats.aio.client
import nats.errors
from nats.js.errors import APIError
from nats.protocol.parser import Parser

FAILURES = (nats.errors.Error, TimeoutError, OSError)
REQUEST_SECONDS = 5.0

# Subject, reply subject, headers and payload.
Delivery = tuple[bytes, bytes, bytes, bytes]

Tap = Callable[[list[Delivery]], None]

_MESSAGE = re.compile(rb"MSG ([^ ]+) (\d+) (?:([^ ]+) )?()(\d+)\r\n").match
_WITH_HEADERS = re.compile(rb"HMSG ([^ ]+) (\d+) (?:([^ \r]*) )?(\d+) (\d+)\r\n").match


class _Splitter(Parser):
    """Hands over the messages of tapped subscriptions, and leaves all else to nats-py."""

    def __init__(self, client: "NatsClient") -> None:
        self.taps: dict[bytes, Tap] = {}
        super().__init__(client)

    def reset(self) -> None:
        super().reset()
        self._rest = b""

    async def parse(self, data: bytes = b"") -> None:
        data, start = self._rest + data, 0
        available = len(data) - 2
        tapped: dict[bytes, list[Delivery]] = defaultdict(list)
        while True:
            if found := _WITH_HEADERS(data, start) or _MESSAGE(data, start):
                subject, subscription, reply, header_size, size = found.groups(b"")
                body = found.end()
                if (end := body + int(size)) > available:
                    break
                if subscription in self.taps:
                    middle = body + int(header_size or 0)
                    delivery = subject, reply, data[body:middle], data[middle:end]
                    tapped[subscription].append(delivery)
                    start = end + 2
                    continue
            elif (end := data.find(b"\r\n", start)) < 0:
                break
            await super().parse(data[start : end + 2])
            start = end + 2
        self._rest = data[start:]
        for subscription, deliveries in tapped.items():
            if tap := self.taps.get(subscription):
                tap(deliveries)


class NatsClient(nats.aio.client.Client):
    def __init__(self) -> None:
        super().__init__()
        self._ps = self._splitter = _Splitter(self)
        # A server hangs up on a client that has asked for more than 64 MB at once.
        self.large_reads = asyncio.Semaphore(16)

    @property
    def is_clustered(self) -> bool:
        return "cluster" in self._server_info

    async def tap(self, subject: str, take: Tap) -> Callable[[], Any]:
        """Subscribe, and return a coroutine function that undoes it."""
        subscription = await self.subscribe(subject)
        key = b"%d" % subscription._id
        self._splitter.taps[key] = take

        async def untap() -> None:
            del self._splitter.taps[key]
            await subscription.unsubscribe()

        return untap

    async def publish_all(self, messages: list[tuple[bytes, bytes]]) -> None:
        """Subjects and payloads, at most once."""
        lines = [b"PUB %b %d\r\n%b\r\n" % (to, len(data), data) for to, data in messages]
        await self._write(b"".join(lines))

    async def acknowledge_all(self, replies: list[bytes]) -> None:
        if replies:
            await self._write(b"PUB %b 0\r\n\r\n" % b" 0\r\n\r\nPUB ".join(replies))

    async def _write(self, lines: bytes) -> None:
        if lines and self.is_connected:
            await self._send_command(lines)
            await self._flush_pending()

    async def ask(self, operation: str, **request: object) -> dict[str, Any]:
        """One call of JetStream's API. nats-py's own wrappers drop or refuse fields that we use."""
        body = msgspec.json.encode(request) if request else b""
        return checked((await self.request(f"$JS.API.{operation}", body, REQUEST_SECONDS)).data)


def checked(answer: bytes) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.json.decode(answer)
    if "error" in fields:
        APIError.from_error(fields["error"])
    return fields
