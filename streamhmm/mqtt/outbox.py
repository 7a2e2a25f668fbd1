"""Messages on their way out, within the limits that the broker has set."""

import math
import time
from collections import OrderedDict, deque

import structlog
from paho.mqtt.properties import Properties

from streamhmm.errors import quoted
from streamhmm.mqtt.internals import MqttClient
from streamhmm.mqtt.refusals import Refusals
from streamhmm.protocol.messages import Outgoing

_MOST_IN_FLIGHT = 1024
_HELD_MESSAGES = 1 << 14
_HELD_BYTES = 1 << 23
_SECONDS_BETWEEN_WARNINGS = 10

log = structlog.get_logger()


class Outbox:
    """Turns messages into bytes to write, and holds those that cannot go yet.

    Messages of one QoS keep their order. One that the broker will never take is logged and
    counts as answered, since sending it again would block all that follow.
    """

    def __init__(self, client: MqttClient, limits: Properties | None, refusals: Refusals) -> None:
        self._client, self._refusals = client, refusals
        self._window = min(getattr(limits, "ReceiveMaximum", math.inf), _MOST_IN_FLIGHT)
        self._largest_packet = getattr(limits, "MaximumPacketSize", 1 << 28)
        self._may_retain = bool(getattr(limits, "RetainAvailable", True))
        self._best_qos = min(getattr(limits, "MaximumQoS", 1), 1)
        self._waiting: deque[Outgoing] = deque()
        self._in_flight: OrderedDict[int, tuple[int, Outgoing]] = OrderedDict()  # by packet id
        self._newest: dict[str, Outgoing] = {}
        self._started = self._held_bytes = 0
        self._warned_at = -math.inf
        self._is_searching = refusals.is_searching and self._best_qos > 0
        self._on_trial: Outgoing | None = None  # a suspect, which is in flight alone
        self._has_answer, self._has_refused = False, refusals.has_refused
        self.replaced = self.rejected = 0

    @property
    def confirmed(self) -> int:
        return next(iter(self._in_flight.values()))[0] if self._in_flight else self._started

    @property
    def awaited(self) -> int | None:
        """Stands for the oldest message that is sent and not answered."""
        return self.confirmed << 16 | next(iter(self._in_flight)) if self._in_flight else None

    @property
    def empty(self) -> bool:
        return not (self._waiting or self._in_flight or self._newest)

    @property
    def shedding(self) -> bool:
        return bool(self._newest)

    @property
    def load(self) -> float:
        """What is held, as a share of its bound."""
        held = len(self._waiting) + len(self._newest)
        return max(held / _HELD_MESSAGES, self._held_bytes / _HELD_BYTES)

    def add(self, messages: list[Outgoing], *, congested: bool) -> bytes:
        """Take these messages, and give the bytes to write now."""
        if self._is_searching and self.empty:
            self._is_searching = self._refusals.is_searching
        unconfirmed = [message for message in messages if not message.qos]
        if len(unconfirmed) < len(messages):
            self._hold([message for message in messages if message.qos])
        if congested:
            self._keep_newest(unconfirmed)
            return b""
        if self._newest:
            self._held_bytes -= sum(map(_size, self._newest.values()))
            unconfirmed[:0], self._newest = self._newest.values(), {}
        if self._is_searching:
            self._hold(unconfirmed)
            return self._start_searching()
        parts = [self._pack(message) for message in unconfirmed]
        while self._waiting and len(self._in_flight) < self._window:
            parts.append(self._start(self._waiting.popleft()))
        return b"".join(parts)

    def answered(self, packet_id: int, failure: str | None = None) -> None:
        if (sent := self._in_flight.pop(packet_id, None)) is None:
            return
        self._has_answer, self._on_trial = True, None
        if failure:
            self._reject(sent[1].topic, f"the broker answered: {failure}")
        elif self._is_searching:
            self._refusals.taken(sent[1])

    def hung_up(self) -> Outgoing | None:
        """The broker has closed the connection. Gives the message that did it, if that is known."""
        # A broker that has taken nothing may be unwell, and would have every message blamed.
        alone = self._on_trial if self._has_answer else None
        self._refusals.hung_up([message for _, message in self._in_flight.values()], alone)
        return alone

    def _hold(self, messages: list[Outgoing]) -> None:
        self._waiting += messages
        self._held_bytes += sum(map(_size, messages))

    def _start_searching(self) -> bytes:
        parts = []
        while self._waiting and len(self._in_flight) < self._window and not self._on_trial:
            message = self._waiting[0]
            is_trial = self._refusals.is_suspect(message) and not self._refusals.is_refused(message)
            if is_trial and self._in_flight:
                break
            parts.append(self._start(self._waiting.popleft()))
            self._on_trial = message if is_trial and self._in_flight else None
        return b"".join(parts)

    def _keep_newest(self, messages: list[Outgoing]) -> None:
        for message in messages:
            if older := self._newest.pop(message.topic, None):
                self._held_bytes -= _size(older)
                self.replaced += 1
            self._newest[message.topic] = message
            self._held_bytes += _size(message)

    def _start(self, message: Outgoing) -> bytes:
        # One of QoS 0 is not counted, and stands under the number of the next that is.
        number, self._started = self._started, self._started + (message.qos > 0)
        self._held_bytes -= _size(message)
        if not self._best_qos:
            return self._pack(message)
        while (packet_id := self._client.next_packet_id()) in self._in_flight:
            pass
        if packet := self._pack(message, packet_id):
            self._in_flight[packet_id] = (number, message)
        return packet

    def _pack(self, message: Outgoing, packet_id: int = 0) -> bytes:
        """Empty for a message that is rejected."""
        if self._has_refused and self._refusals.is_refused(message):
            self._reject(message.topic, "the broker hangs up on it; check its topic, size and ACL")
            return b""
        retain = message.retain and self._may_retain
        try:
            packet = self._client.pack_publish(message.topic, message.payload, retain, packet_id)
        except ValueError as error:
            self._reject(message.topic, str(error))
            return b""
        if len(packet) > self._largest_packet:
            self._reject(message.topic, f"the broker takes at most {self._largest_packet} bytes")
            return b""
        return packet

    def _reject(self, topic: str, cause: str) -> None:
        self.rejected += 1
        if (now := time.monotonic()) - self._warned_at >= _SECONDS_BETWEEN_WARNINGS:
            self._warned_at = now
            log.warning(
                "a message was not published", topic=quoted(topic), cause=cause, total=self.rejected
            )


def _size(message: Outgoing) -> int:
    return len(message.topic) + len(message.payload)
