"""These fail if an upgrade of aiomqtt or paho moves a private part that we rely on."""

import random

import aiomqtt
import pytest

from streamhmm.mqtt import internals
from streamhmm.mqtt.reader import PacketReader
from streamhmm.protocol.messages import Incoming


@pytest.fixture
async def client(broker):
    client = internals.MqttClient("127.0.0.1", broker.port, protocol=aiomqtt.ProtocolVersion.V5)
    _, _, connect_packet = client.dial()
    assert connect_packet[0] == 0x10 and connect_packet[2:9] == b"\x00\x04MQTT\x05"
    yield client
    client.release()


async def test_packers_give_the_bytes_of_the_standard(client):
    assert client.pack_pubacks([258, 3]) == b"\x40\x02\x01\x02\x40\x02\x00\x03"
    assert client.pack_publish("t", b"x", True, 7) == b"\x33\x07\x00\x01t\x00\x07\x00x"
    assert client.pack_publish("é", bytes(200), False) == b"\x30\xcd\x01\x00\x02\xc3\xa9" + bytes(
        201
    )
    assert [client.next_packet_id() for _ in range(65536)][-2:] == [65535, 1]


async def test_control_packets_come_to_us(client):
    sent = []
    client.send = sent.append
    client.ping()
    client.disconnect()
    assert sent == [b"\xc0\x00", b"\xe0\x00"]


def test_decoders_give_the_fields_that_we_unpack():
    decoded = internals.decode_publish(0x3A, b"\x00\x01t\x00\x07x", 4)
    assert tuple(decoded) == (True, 1, False, b"t", 7, None, b"x")
    assert internals.decode_connack(0x20, b"\x01\x00\x00", 5).flags == 1
    assert internals.decode_puback(0x40, b"\x00\x01\x87", 5).reason == "Not authorized"
    assert internals.decode_disconnect(0xE0, b"\x8e", 5).reason == "Session taken over"


async def test_the_reader_does_not_care_where_the_stream_is_cut(client):
    sent = [Incoming("é", bytes(size), packet_id=size + 1) for size in (0, 1, 120, 121, 20000)]
    stream = b"".join(
        client.pack_publish("é", each.payload, False, each.packet_id) for each in sent
    )
    stream += b"\xd0\x00" + b"\x30\x09\x00\x01t\x04\x03\x00\x01jx"
    chance, others = random.Random(0), []
    for longest in (1, 2, 7, 500):
        reader = PacketReader(True, lambda *packet: others.append(packet), lambda *_: None)
        messages, start = [], 0
        while start < len(stream):
            reader.feed(stream[start : (start := start + chance.randint(1, longest))], messages)
        assert messages == [*sent, Incoming("t", b"x")]
    assert others == [(0xD0, b"")] * 4
