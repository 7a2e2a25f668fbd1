"""One connection to a broker, used a batch at a time."""

import asyncio
import math
import socket
from collections.abc import Callable, Sequence
from typing import Any

from paho.mqtt.client import (
    CONNACK,
    DISCONNECT,
    PINGRESP,
    PUBACK,
    SUBACK,
    UNSUBACK,
    MQTTv5,
    MQTTv311,
)

from streamhmm.errors import quoted
from streamhmm.mqtt import internals
from streamhmm.mqtt.channel import Channel
from streamhmm.mqtt.errors import AnswerLost, LinkError
from streamhmm.mqtt.inbox import Inbox
from streamhmm.mqtt.keepalive import Keepalive
from streamhmm.mqtt.outbox import Outbox
from streamhmm.mqtt.reader import PacketReader
from streamhmm.mqtt.refusals import Refusals
from streamhmm.mqtt.subscriptions import Subscriptions
from streamhmm.protocol.messages import Incoming, Outgoing

_CONGESTED_BYTES = 1 << 20
_CONGESTION_GRACE = 1.0
_HIGHEST_LOAD = 16
_SUBSCRIBE_TIMEOUT = 30.0
_DISCONNECT_TIMEOUT = 1.0
_FIRST_FAILURE_CODE = 0x80


class Link:
    """Made by `connect`.

    A full inbox stops us reading, which slows the broker down. But the broker's answers queue
    behind its messages, so while anyone waits for one we read on, up to a second bound. Past
    that bound the wait ends, since only taking messages can help.
    """

    def __init__(
        self,
        client: internals.MqttClient,
        protocol: str,
        stream: Any,
        tcp: socket.socket,
        refusals: Refusals,
    ) -> None:
        self.protocol = protocol
        self.session_present = False
        self._version = MQTTv5 if protocol == "5" else MQTTv311
        self._client, self._refusals = client, refusals
        self._loop = asyncio.get_running_loop()
        self._inbox = Inbox()
        self._outbox = Outbox(client, None, refusals)
        self._subscriptions = Subscriptions(client)
        self._reader = PacketReader(
            protocol == "5", self._on_packet, self._subscriptions.blank_if_copy
        )
        self._channel = Channel(
            stream, tcp, on_data=self._on_data, on_room=self._on_progress, on_lost=self._on_hang_up
        )
        client.send = self._channel.write
        self._connack: internals.Connack | None = None
        self._error: LinkError | None = None
        self._waiters: list[asyncio.Future[None]] = []
        self._change: asyncio.Task[None] | None = None
        self._keepalive = Keepalive(
            client.ping, lambda: self._channel.reading, lambda: self._outbox.awaited, self._lose
        )
        self._awaiting_answers = self._reads = 0
        self._woken = self._leaving = False

    @property
    def session_seconds(self) -> int | None:
        """How long the broker keeps our session, if it has overruled what we asked for."""
        return getattr(self._connack and self._connack.properties, "SessionExpiryInterval", None)

    @property
    def backlog(self) -> bool:
        """Whether `receive` has messages to give at once."""
        return bool(self._inbox.messages)

    @property
    def confirmed(self) -> int:
        """How many QoS 1 messages, from this connection's first with no gap, are answered."""
        return self._outbox.confirmed

    @property
    def replaced(self) -> int:
        """QoS 0 messages dropped for a newer one on their topic, when the socket was too slow."""
        return self._outbox.replaced

    @property
    def rejected(self) -> int:
        """Messages that the broker refused, or that were beyond its limits."""
        return self._outbox.rejected

    async def subscribe(
        self, wanted: Sequence[str], previous: Sequence[str] = (), watched: Sequence[str] = ()
    ) -> bool:
        """Subscribe at QoS 1 to filters that do not overlap, and drop those only in `previous`.

        `watched` filters are at QoS 0, so nothing waits for them, and they may be refused.
        While filters change, a spare copy of a message may arrive with no topic and no payload.
        Behind a huge backlog this returns False early, and `receive` raises any refusal.
        """
        limits = self._connack.properties if self._connack else None
        identifiers = bool(getattr(limits, "SubscriptionIdentifierAvailable", limits is not None))
        earlier = self._change

        async def change_in_turn() -> None:
            if earlier and not earlier.done():
                await earlier
            others = [each for each in previous if each not in watched]
            await self._subscriptions.change(list(wanted), others, identifiers=identifiers)
            if watched:
                await self._client.subscribe([(each, 0) for each in watched], timeout=math.inf)

        change = self._change = self._loop.create_task(change_in_turn())
        change.add_done_callback(lambda _: self._notify())
        try:
            await self._await_answer(change.done, _SUBSCRIBE_TIMEOUT)
        except BaseException:
            change.add_done_callback(self._on_late_change)
            raise
        if change.done():
            change.result()
            return True
        change.add_done_callback(self._on_late_change)
        if not self._inbox.overflowing:
            raise self._lose(LinkError("the broker did not answer our subscription"))
        return False

    async def receive(self, timeout: float | None = None) -> list[Incoming]:
        """What has arrived, or [] after `timeout` seconds or a `wake`.

        Once the connection is lost, this gives what came before and then raises LinkError.
        """
        if self.backlog or self._woken or (timeout is not None and timeout <= 0):
            await asyncio.sleep(0)  # A busy link must not starve other tasks.
        await self._until(lambda: self.backlog or self._woken, timeout)
        self._woken = False
        batch = self._inbox.take()
        self._regulate()
        return batch

    async def hear(self) -> bool:
        """Wait for proof that the link has not stalled: a waiting message, or any new bytes.

        A `wake` ends the wait with False, and still holds for the next `receive`.
        """
        if not self.backlog:
            if self._error:
                raise self._error
            reads = self._reads
            self._keepalive.ping()
            await self._until(lambda: self._reads > reads or self._woken)
            return self._reads > reads
        return True

    def wake(self) -> None:
        """Make the current `receive`, or else the next, return at once."""
        self._woken = True
        self._notify()

    def acknowledge(self, batch: list[Incoming]) -> None:
        if not self._error:
            packet_ids = [message.packet_id for message in batch if message.packet_id]
            self._channel.write(self._client.pack_pubacks(packet_ids))

    def publish(self, messages: list[Outgoing]) -> None:
        """Never raises: on a lost connection, `confirmed` just stops growing."""
        if not self._error:
            self._channel.write(self._outbox.add(messages, congested=self._congested))

    async def drain(self) -> None:
        """Wait while too much is waiting to be sent."""
        if self._congested and not self._outbox.shedding:
            # After a mere burst, a short wait saves every message.
            await self._await_answer(lambda: not self._congested, _CONGESTION_GRACE)
        if self._load > 1:
            await self._await_answer(lambda: self._load <= 1)
        if self._load > _HIGHEST_LOAD:
            raise self._lose(LinkError("the broker keeps sending, but does not take our messages"))

    async def flush(self) -> None:
        """Wait until everything is written and confirmed."""
        if not await self._await_answer(lambda: self._outbox.empty and not self._channel.unsent):
            raise LinkError("the broker's confirmations are behind too many unread messages")
        if self._error:
            raise self._error

    async def open(self, connect_packet: bytes, period: float, timeout: float) -> internals.Connack:
        """Send CONNECT, and give the broker's answer, be it yes or no. `period` is for pings."""
        self._channel.write(connect_packet)
        await self._until(lambda: self._connack is not None, timeout)
        if self._connack is None:
            raise LinkError("the broker did not answer in time")
        if not self._error:
            self._keepalive.start(getattr(self._connack.properties, "ServerKeepAlive", 0) or period)
        return self._connack

    async def disconnect(self) -> None:
        """Disconnect so that the broker discards our will."""
        self._leaving = True
        self._inbox = Inbox()
        self._client.disconnect()
        # Closing on unread input resets the connection, and the broker would miss our last bytes.
        await self._await_answer(lambda: self._error is not None, _DISCONNECT_TIMEOUT)

    def close(self) -> None:
        self._lose(LinkError("the connection is closed"))
        if self._change:
            self._change.cancel()

    @property
    def _congested(self) -> bool:
        return self._channel.unsent > _CONGESTED_BYTES

    @property
    def _load(self) -> float:
        return max(self._outbox.load, self._channel.unsent / (8 * _CONGESTED_BYTES))

    async def _until(self, done: Callable[[], bool], timeout: float | None = None) -> None:
        deadline = self._loop.time() + (math.inf if timeout is None else timeout)
        while not done():
            if self._error:
                raise self._error
            if self._loop.time() >= deadline:
                return
            waiter = self._loop.create_future()
            self._waiters.append(waiter)
            timer = self._loop.call_at(deadline, self._notify) if deadline < math.inf else None
            try:
                await waiter
            finally:
                self._waiters.remove(waiter)
                if timer:
                    timer.cancel()

    async def _await_answer(self, done: Callable[[], bool], timeout: float | None = None) -> bool:
        self._awaiting_answers += 1
        self._regulate()
        try:
            await self._until(lambda: done() or self._inbox.overflowing, timeout)
        finally:
            self._awaiting_answers -= 1
        return done()

    def _notify(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    def _regulate(self) -> None:
        enough = self._inbox.overflowing if self._awaiting_answers else self._inbox.full
        self._channel.set_reading(not enough)

    def _on_data(self, data: bytes) -> None:
        if self._leaving:
            return
        messages: list[Incoming] = []
        try:
            self._reader.feed(data, messages)
        except internals.DECODE_ERRORS as error:
            self._lose(LinkError(f"the broker sent something that is not MQTT ({error})"))
        self._inbox.add(messages)
        self._reads += 1
        self._keepalive.received(len(data))
        self._regulate()
        self._on_progress()

    def _on_progress(self) -> None:
        # Room to write is a sign of life too: on a slow line, our pings wait behind our messages.
        self._keepalive.heard()
        if not self._outbox.empty and not self._leaving:
            self.publish([])
        self._notify()

    def _on_packet(self, header: int, body: bytes) -> None:
        kind = header & 0xF0
        if kind == PUBACK:
            failed = len(body) > 2 and body[2] >= _FIRST_FAILURE_CODE
            cause = internals.decode_puback(header, body, self._version).reason if failed else None
            self._outbox.answered(int.from_bytes(body[:2]), str(cause) if failed else None)
        elif kind == PINGRESP:
            self._keepalive.answered()
        elif kind in (SUBACK, UNSUBACK):
            self._client.handle(header, body)
        elif kind == CONNACK and not self._connack:
            # A broker that knows only 3.1.1 refuses in the short form of 3.1.1.
            version = self._version if len(body) > 2 else MQTTv311
            self._connack = internals.decode_connack(header, body, version)
            self.session_present = bool(self._connack.flags & 1)
            self._outbox = Outbox(self._client, self._connack.properties, self._refusals)
        elif kind == DISCONNECT:
            reason = str(internals.decode_disconnect(header, body, self._version).reason or "")
            cause_text = f"the broker disconnected us: {reason or 'no reason given'}"
            if reason == "Session taken over":
                self._lose(LinkError(f"{cause_text}; another client uses our client_id"))
            self._on_hang_up(LinkError(cause_text, refused=reason == "Not authorized"))
        elif not self._connack:
            self._lose(LinkError("the answer is not MQTT; check the scheme and the port in url"))

    def _on_late_change(self, change: asyncio.Task[None]) -> None:
        if not change.cancelled() and isinstance(error := change.exception(), LinkError):
            self._lose(error)

    def _on_hang_up(self, error: LinkError) -> None:
        is_unexpected = self._connack and not (self._error or self._leaving)
        if is_unexpected and (message := self._outbox.hung_up()):
            error = AnswerLost(f"{error}, in answer to a message on {quoted(message.topic)}")
        self._lose(error)

    def _lose(self, error: LinkError) -> LinkError:
        self._error = self._error or error
        self._keepalive.stop()
        self._channel.close()
        self._notify()
        return self._error
