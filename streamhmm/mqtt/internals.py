"""The only file that touches the private parts of aiomqtt and paho.

Their own socket handling costs several system calls and a dozen objects for each message, and
cannot hold back an acknowledgement. So they dial, subscribe, pack and decode, while `Channel`
moves the bytes.
"""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, cast

import aiomqtt
from paho.mqtt import _packet
from paho.mqtt.client import PUBACK, PUBLISH, MQTTv5
from paho.mqtt.enums import MQTTErrorCode

Connack = _packet.ConnackPacket
decode_connack = _packet.decode_connack
decode_disconnect = _packet.decode_disconnect
decode_puback = _packet.decode_puback
# Without the wrapper that turns these errors into one, which would be a call for each message.
decode_publish = cast(Any, _packet.decode_publish).__wrapped__
DECODE_ERRORS = _packet.DECODE_ERRORS

_REMEMBERED_HEADS = 1 << 12
_PUBACK_HEAD = bytes([PUBACK, 2])


class MqttClient(aiomqtt.Client):
    """Hands each control packet that it would have written to `send`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.send: Callable[[bytes], None] = lambda packet: None
        paho = self._paho = cast(Any, self._client)
        paho.connect_timeout = self.timeout
        paho.on_socket_open = paho.on_socket_close = None
        paho.on_socket_register_write = paho.on_socket_unregister_write = None
        paho.disable_logger()
        paho._packet_queue = self._intercept
        self.next_packet_id: Callable[[], int] = paho._mid_generate
        self._check_topic: Callable[[bytes], None] = paho._raise_for_invalid_topic
        self._no_properties = b"\0" if paho._protocol == MQTTv5 else b""
        self._head = lru_cache(_REMEMBERED_HEADS)(self._pack_head)

    def dial(self) -> tuple[Any, socket.socket, bytes]:
        """Blocks. Gives the stream to talk on, the TCP socket under it, and our CONNECT."""
        packets: list[bytes] = []
        self.send = packets.append
        self._client_connect()
        stream = self._paho.socket()
        return stream, getattr(stream, "_socket", stream), packets[0]

    def release(self) -> None:
        """Close the socket, and free the cache without waiting for the garbage collector."""
        self._paho._sock_close()
        self._head.cache_clear()

    def handle(self, header: int, body: bytes) -> None:
        """Pass on the answer that `subscribe` or `unsubscribe` is waiting for."""
        self._paho._in_packet.update(command=header, packet=body, remaining_length=len(body))
        self._paho._packet_handle()

    @contextmanager
    def one_write(self) -> Iterator[None]:
        """The control packets that are made meanwhile go out together."""
        packets: list[bytes] = []
        send, self.send = self.send, packets.append
        try:
            yield
        finally:
            self.send = send
            send(b"".join(packets))

    def ping(self) -> None:
        self._paho._send_pingreq()

    def disconnect(self) -> None:
        self._paho.disconnect()

    def pack_publish(self, topic: str, payload: bytes, retain: bool, packet_id: int = 0) -> bytes:
        """At QoS 1 if it has a packet id, and otherwise at QoS 0."""
        self._check_topic(encoded := topic.encode())
        head = self._head(len(encoded), len(payload), packet_id > 0, retain)
        numbered = packet_id.to_bytes(2) if packet_id else b""
        return b"".join((head, encoded, numbered, self._no_properties, payload))

    def _pack_head(self, topic_size: int, payload_size: int, qos: int, retain: bool) -> bytes:
        """All of a PUBLISH that comes before its topic, which depends only on these."""
        packet = self._paho._send_publish(1, bytes(topic_size), bytes(payload_size), qos, retain)
        rest = topic_size + 2 * qos + len(self._no_properties) + payload_size
        return bytes(packet[: len(packet) - rest])

    def pack_pubacks(self, packet_ids: list[int]) -> bytes:
        return b"".join([_PUBACK_HEAD + packet_id.to_bytes(2) for packet_id in packet_ids])

    def _intercept(self, command: int, packet: bytes, *_: object) -> object:
        # paho's senders return whatever its queue returns, which makes a packer of this one.
        if command is PUBLISH:
            return packet
        self.send(bytes(packet))
        return MQTTErrorCode.MQTT_ERR_SUCCESS
