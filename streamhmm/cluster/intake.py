"""One partition's readings, from the server's log: in order, with no gap and no repeat."""

import asyncio
import math
import time
from base64 import b64decode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import msgspec
import nats.errors
from nats.js.errors import NotFoundError

from streamhmm.cluster import subjects
from streamhmm.cluster.client import FAILURES, Delivery, NatsClient
from streamhmm.protocol.messages import Incoming

_PULL_MESSAGES = 4096
_SUBJECT_ROOM = 1 << 17  # bytes of a pull, beyond the largest payload
_LONGEST_PULL, _PULL_GRACE = 2.0, 1.0
_SHORTEST_PULL = 0.05  # so that timers alone cost few appends to the journal
_RUN_NANOSECONDS = 250_000_000
_ROUNDING = 2000  # nanoseconds that a datetime may have lost
_SUBJECT_BYTES = 4 << 20  # remembered
_LONGEST_ECHO = 3000  # a server hangs up on a longer line than 4096
_QOS_1, _QOS_2 = b"Nmqtt-Pub:1", b"Nmqtt-Pub:2"
_NO_LEADER = b"NATS/1.0 503"
_NOTHING_MORE = (b"NATS/1.0 404", b"NATS/1.0 408")


def consumer_name(partition: int) -> str:
    return f"streamhmm-{partition}"


class Position(NamedTuple):
    """How far the log has been read."""

    place: int = 0
    newest: int = 0  # nanoseconds; no message up to that place has a later time


@dataclass
class Arrivals:
    # Messages that came at about the same time, and when the last did, by the server's clock.
    runs: list[tuple[float, list[Incoming]]] = field(default_factory=list)
    echoes: list[tuple[bytes, bytes]] = field(default_factory=list)
    is_all: bool = False  # the log has nothing more for now


class Intake:
    """The consumer outlives its readers, and knows only what it sent, not what was received.

    It numbers its deliveries. Where a number is skipped, we read that part of the log directly,
    since the consumer will send it again only later, out of order.
    """

    def __init__(self, client: NatsClient, partition: int, position: Position) -> None:
        self._place, self._newest = position
        self._client, self._partition = client, partition
        self._consumer = f"{subjects.LOG}.{consumer_name(partition)}"
        self._inbox = client.new_inbox()
        self._deliveries: list[Delivery] = []
        self._woken = asyncio.Event()
        self._number = self._accounted_for = -1  # of the last delivery
        self._has_gap = False
        self._receipts: list[bytes] = []
        self._pull_ends = self._asked_at = -math.inf
        self._awaited = 0
        self._is_all = False
        self._known: dict[bytes, tuple[str, bytes, bool]] = {}
        self._known_bytes = 0

    @property
    def position(self) -> Position:
        return Position(self._place, self._newest)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        untap = await self._client.tap(self._inbox, self._on_deliveries)
        try:
            yield
        finally:
            with suppress(*FAILURES):
                await untap()

    def wake(self) -> None:
        self._woken.set()

    async def receive(self, timeout: float) -> Arrivals:
        """Wait for a message, for about `timeout` at most, and take all that there are."""
        if time.monotonic() > self._pull_ends:
            await self._pull(min(max(timeout, _SHORTEST_PULL), _LONGEST_PULL))
        timer = asyncio.get_running_loop().call_later(self._pull_ends - time.monotonic(), self.wake)
        await self._woken.wait()
        self._woken.clear()
        timer.cancel()

        arrivals = Arrivals(is_all=self._is_all)
        deliveries, self._deliveries, self._is_all = self._deliveries, [], False
        found = await self._in_order(deliveries)
        if not deliveries and time.monotonic() > self._asked_at + _LONGEST_PULL / 2:
            found = await self._missed_deliveries()
            arrivals.is_all &= not found
        self._unpack(found, arrivals)
        return arrivals

    async def acknowledge(self) -> None:
        """Let the server drop all that has been taken."""
        receipts, self._receipts = self._receipts, []
        await self._client.acknowledge_all(receipts)

    async def _pull(self, seconds: float) -> None:
        # With both no_wait and expires, a pull ends as soon as it has had all that there is.
        request = {
            "batch": _PULL_MESSAGES,
            "max_bytes": self._client.max_payload + _SUBJECT_ROOM,
            "no_wait": True,
            "expires": int(seconds * 1e9),
        }
        self._awaited, self._pull_ends = _PULL_MESSAGES, time.monotonic() + seconds + _PULL_GRACE
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{self._consumer}"
        await self._client.publish(subject, msgspec.json.encode(request), self._inbox)

    def _on_deliveries(self, deliveries: list[Delivery]) -> None:
        messages = [delivery for delivery in deliveries if delivery[1]]
        self._deliveries += messages
        self._awaited -= len(messages)
        _, is_message, status, _ = deliveries[-1]
        if not is_message and not status.startswith(_NO_LEADER):
            self._is_all = status.startswith(_NOTHING_MORE)
        elif self._awaited > 0:
            return
        self._pull_ends = -math.inf
        self.wake()

    async def _in_order(self, deliveries: list[Delivery]) -> list[tuple[int, Delivery]]:
        """What is new, each with its time in nanoseconds."""
        found: list[tuple[int, Delivery]] = []
        for delivery in deliveries:
            _, attempt, at, number, nanoseconds, _ = delivery[1].rsplit(b".", 5)
            place, stamp = int(at), int(nanoseconds)
            self._number += 1
            if int(number) != self._number:
                self._number, self._has_gap = int(number), True
            if place <= self._place:
                if stamp <= self._newest:
                    continue
                # The server has lost the end of its log, and is using those places again.
            elif self._has_gap:
                if not await self._search(place, found):
                    raise nats.errors.Error("the log lacks a message that it has delivered")
                self._has_gap = attempt != b"1"  # only first attempts come in the log's order
            self._place = place
            if stamp > self._newest:
                self._newest = stamp
            found.append((stamp, delivery))
        self._receipts += [delivery[1] for delivery in deliveries]
        return found

    async def _missed_deliveries(self) -> list[tuple[int, Delivery]]:
        """The last deliveries may have been lost, with none behind them to show it."""
        found: list[tuple[int, Delivery]] = []
        self._asked_at = time.monotonic()
        sent = (await self._client.ask(f"CONSUMER.INFO.{self._consumer}"))["delivered"]
        is_missing = self._has_gap or sent["consumer_seq"] != self._number
        if is_missing and not self._deliveries and sent["consumer_seq"] != self._accounted_for:
            await self._search(sent["stream_seq"] + 1, found)
            self._accounted_for = sent["consumer_seq"]
        return found

    async def _search(self, before: int, found: list[tuple[int, Delivery]]) -> bool:
        """Add what comes before that place, and say whether the log goes as far."""
        while self._place + 1 < before:
            try:
                answer = await self._client.ask(
                    f"STREAM.MSG.GET.{subjects.LOG}",
                    seq=self._place + 1,
                    next_by_subj=subjects.log_filter(self._partition),
                )
            except NotFoundError:
                return False
            if (stored := answer["message"])["seq"] >= before:
                break
            headers, payload = (b64decode(stored.get(key, "")) for key in ("hdrs", "data"))
            stamp = int(datetime.fromisoformat(stored["time"]).timestamp() * 1e9) + _ROUNDING
            self._place, self._newest = stored["seq"], max(self._newest, stamp)
            found.append((stamp, (stored["subject"].encode(), b"", headers, payload)))
        return True

    def _unpack(self, found: list[tuple[int, Delivery]], arrivals: Arrivals) -> None:
        run: list[Incoming] = []
        run_ends = latest = 0
        for stamp, (subject, _, headers, payload) in found:
            topic, echo, is_confirmed = self._known.get(subject) or self._learn(subject)
            if not is_confirmed and (_QOS_1 in headers or _QOS_2 in headers):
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
