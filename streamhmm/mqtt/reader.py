"""Cuts the byte stream into packets, and has paho decode the messages among them."""

from collections.abc import Callable

from paho.mqtt.client import PUBLISH, MQTTv311
from paho.mqtt.properties import VariableByteIntegers

from streamhmm.mqtt.internals import decode_publish
from streamhmm.protocol.messages import MAX_PAYLOAD_BYTES, Incoming

_PUBLISH = int(PUBLISH)
# Room for the longest payload that we deliver, with its topic and properties.
_LONGEST_BODY = MAX_PAYLOAD_BYTES + (1 << 18)
_decode_length: Callable[[bytes], tuple[int, int]] = VariableByteIntegers.decode


class PacketReader:
    """`on_packet` gets all but messages. `on_properties` gets each message that has any."""

    def __init__(
        self,
        has_properties: bool,
        on_packet: Callable[[int, bytes], None],
        on_properties: Callable[[Incoming, bytes], None],
    ) -> None:
        self._has_properties = has_properties
        self._on_packet, self._on_properties = on_packet, on_properties
        self._partial = b""
        self._to_skip = 0

    def feed(self, data: bytes, messages: list[Incoming]) -> None:
        """Append the messages that `data` completes. Raises one of DECODE_ERRORS on nonsense."""
        data = self._partial + data
        start, size, has_properties = self._to_skip, len(data), self._has_properties
        while start + 1 < size:
            header, length, body = data[start], data[start + 1], start + 2
            kept = length
            if length > 127:
                digits = data[start + 1 : start + 5]
                if len(digits) < 4:
                    break
                length, used = _decode_length(digits)
                body, kept = start + 1 + used, min(length, _LONGEST_BODY)
            if body + kept > size:
                break
            packet, start = data[body : body + kept], body + length
            if header & 0xF0 != _PUBLISH:
                self._on_packet(header, packet)
                continue
            # Read as 3.1.1, an MQTT 5 message has its properties at the front of its payload.
            duplicate, _, retain, topic, packet_id, _, payload = decode_publish(
                header, packet, MQTTv311
            )
            message = Incoming(
                topic.decode("utf-8", "replace"), payload, retain, duplicate, packet_id
            )
            if has_properties:
                if payload[0]:
                    self._split_properties(message)
                else:
                    message.payload = payload[1:]
            if length > MAX_PAYLOAD_BYTES:
                message.payload = _cut(message.payload, whole=kept == length)
            messages.append(message)
        self._partial, self._to_skip = data[start:], max(start - size, 0)

    def _split_properties(self, message: Incoming) -> None:
        end = sum(_decode_length(message.payload[:4]))
        properties, message.payload = message.payload[:end], message.payload[end:]
        self._on_properties(message, properties)


def _cut(payload: bytes, *, whole: bool) -> bytes:
    """One byte over the limit marks a payload as too large, so a part never passes for all."""
    payload = payload[: MAX_PAYLOAD_BYTES + 1]
    return payload if whole else payload.ljust(MAX_PAYLOAD_BYTES + 1)
