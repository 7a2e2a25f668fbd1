"""One partition's readings, from the server's log: in order, with no gap and no repeat."""

import asyncio
import math
import time
from base64 import b64decode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime

import msgspec
import nats.errors
from nats.js.errors import NotFoundError

from streamhmm.service.cluster import subjects
from streamhmm.service.cluster.client import FAILURES, Client, Delivery
from streamhmm.wire.messages import Incoming

_PULL_MESSAGES, _PULL_BYTES = 4096, 1 << 23
_LONGEST_PULL, _SHORTEST_PULL, _PULL_GRACE = 2.0, 0.005, 1.0
_RUN_NANOSECONDS = 250_000_000
_SUBJECT_BYTES = 4 << 20  # remembered
_LONGEST_ECHO = 3000  # a server hangs up on a longer line than 4096
_QOS_1 = b"Nmqtt-Pub:1"
_NOTHING_MORE = (b"NATS/1.0 404", b"NATS/1.0 408")


def consumer_name(partition: int) -> str:
    return f"streamhmm-{partition}"


@dataclass
class Arrivals:
    # Messages that came at about the same time, and when the last did, by the server's clock.
    runs: list[tuple[float, list[Incoming]]] = field(default_factory=list)
    echoes: list[tuple[bytes, bytes]] = field(default_factory=list)
    is_all: bool = False  # the log has nothing more for now


class Intake:
    """The consumer outlives its readers, and knows only what it sent, not what was received.

    It numbers its deliveries. Where a number is skipped, we read that part of the log directly.
    """

    def __init__(self, client: Client, partition: int, position: int) -> None:
        self.position = position  # in the log, of the last message taken
        self._client, self._partition = client, partition
        self._inbox = client.new_inbox()
        self._deliveries: list[Delivery] = []
        self._roused = asyncio.Event()
        self._number = -1  # of the last delivery
        self._receipt = b""
        self._pull_ends = self._searched_at = -math.inf
        self._awaited = 0
        self._is_all = False
        self._known: dict[bytes, tuple[str, bytes, bool]] = {}
        self._known_bytes = 0

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        untap = await self._client.tap(self._inbox, self._on_delivery)
        try:
            yield
        finally:
            with suppress(*FAILURES):
                await untap()

    def wake(self) -> None:
        self._roused.set()

    async def receive(self, timeout: float) -> Arrivals:
        """Wait for a message, for about `timeout` at most, and take all that there are."""
        if time.monotonic() > self._pull_ends:
            await self._pull(min(max(timeout, _SHORTEST_PULL), _LONGEST_PULL))
        alarm = asyncio.get_running_loop().call_later(self._pull_ends - time.monotonic(), self.wake)
        await self._roused.wait()
        self._roused.clear()
        alarm.cancel()

        arrivals = Arrivals(is_all=self._is_all)
        deliveries, self._deliveries, self._is_all = self._deliveries, [], False
        found = await self._in_order(deliveries)
        if not deliveries and time.monotonic() > self._searched_at + _LONGEST_PULL / 2:
            # The last deliveries may have gone astray, with none behind them to show it.
            found = await self._search(math.inf)
            arrivals.is_all &= not found
        self._unpack(found, arrivals)
        return arrivals

    async def acknowledge(self) -> None:
        """Let the server drop all that has been taken."""
        if self._receipt:
            await self._client.publish_all([(self._receipt, b"")])
            self._receipt = b""

    async def _pull(self, seconds: float) -> None:
        # With both no_wait and expires, a pull ends as soon as it has had all that there is.
        request = {
            "batch": _PULL_MESSAGES,
            "max_bytes": max(_PULL_BYTES, 2 * self._client.max_payload),
            "no_wait": True,
            "expires": int(seconds * 1e9),
        }
        self._awaited, self._pull_ends = _PULL_MESSAGES, time.monotonic() + seconds + _PULL_GRACE
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{subjects.LOG}.{consumer_name(self._partition)}"
        await self._client.publish(subject, msgspec.json.encode(request), self._inbox)

    def _on_delivery(self, delivery: Delivery) -> None:
        if delivery[1]:
            self._deliveries.append(delivery)
            self._awaited -= 1
            if self._awaited:
                return
        elif delivery[2].startswith(b"NATS/1.0 503"):  # no leader; wait before asking again
            return
        else:
            self._is_all = delivery[2].startswith(_NOTHING_MORE)
        self._pull_ends = -math.inf
        self.wake()

    async def _in_order(self, deliveries: list[Delivery]) -> list[tuple[int, Delivery]]:
        """What is new, each with its time in nanoseconds."""
        found = []
        for delivery in deliveries:
            _, place, number, stamp, _ = delivery[1].rsplit(b".", 4)
            position, expected, self._number = int(place), self._number + 1, int(number)
            if position > self.position:
                if self._number != expected:
                    found += await self._search(position)
                self.position = position
                found.append((int(stamp), delivery))
        if deliveries:
            self._receipt = deliveries[-1][1]
        return found

    async def _search(self, before: float) -> list[tuple[int, Delivery]]:
        found: list[tuple[int, Delivery]] = []
        wanted, self._searched_at = subjects.log_filter(self._partition), time.monotonic()
        while before < math.inf or len(found) < _PULL_MESSAGES:
            try:
                answer = await self._client.ask(
                    f"STREAM.MSG.GET.{subjects.LOG}", seq=self.position + 1, next_by_subj=wanted
                )
            except NotFoundError:
                if before < math.inf:
                    raise nats.errors.Error("the log lacks a message that it delivered") from None
                break
            if (stored := answer["message"])["seq"] >= before:
                break
            self.position = stored["seq"]
            headers, payload = (b64decode(stored.get(key, "")) for key in ("hdrs", "data"))
            stamp = int(datetime.fromisoformat(stored["time"]).timestamp() * 1e9)
            found.append((stamp, (stored["subject"].encode(), b"", headers, payload)))
        return found

    def _unpack(self, found: list[tuple[int, Delivery]], arrivals: Arrivals) -> None:
        run: list[Incoming] = []
        run_ends = latest = 0
        for stamp, (subject, _, headers, payload) in found:
            topic, echo, is_confirmed = self._known.get(subject) or self._learn(subject)
            if not is_confirmed and _QOS_1 in headers:
                continue
            if stamp > run_ends:
                if run:
                    arrivals.runs.append((latest / 1e9, run))
                run, run_ends = [], stamp + _RUN_NANOSECONDS
            latest = stamp
            run.append(Incoming(topic, payload))
            if echo:
                arrivals.echoes.append((echo, payload))
        if run:
            arrivals.runs.append((latest / 1e9, run))

    def _learn(self, stored: bytes) -> tuple[str, bytes, bool]:
        self._known_bytes += 200 + len(stored)
        if self._known_bytes > _SUBJECT_BYTES:
            self._known, self._known_bytes = {}, 0
        subject, is_confirmed = subjects.from_log(stored.decode(errors="replace"))
        topic, echo = subjects.topic_of(subject), f"{subjects.ECHO}.{subject}".encode()
        if len(echo) > _LONGEST_ECHO or not subject.isprintable():
            echo = b""
        if topic.endswith("/command"):
            topic = subjects.unescaped(topic)
        known = self._known[stored] = topic, echo, is_confirmed
        return known
