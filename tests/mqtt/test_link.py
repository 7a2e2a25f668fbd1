import asyncio
import socket

import pytest
from structlog.testing import capture_logs

from streamhmm.config.broker import BrokerConfig
from streamhmm.mqtt import LinkError, connect
from streamhmm.mqtt.inbox import BATCH_BYTES, BATCH_MESSAGES
from streamhmm.protocol.messages import MAX_PAYLOAD_BYTES, Incoming, Outgoing
from tests.support.brokers import Mosquitto
from tests.support.links import (
    ACCEPTED,
    collect,
    numbered,
    payloads,
    read_packet,
    saying,
    scripted_broker,
    send,
)

OFFLINE = Outgoing("status", b"offline", 1, True)
TINY = b"\x30\x05\x00\x01t\x00x"  # An MQTT 5 PUBLISH at QoS 0


async def test_messages_pass_both_ways(broker, config, protocol):
    other = broker.client("out/#")
    other.publish("in/é", b"kept", retain=True)
    async with connect(config) as link:
        assert (link.protocol, link.session_present) == (protocol, False)
        await link.subscribe(["in/#"])
        other.publish("in/b", b"", qos=0)
        assert await collect(link, 2) == [
            Incoming("in/é", b"kept", retain=True, packet_id=1),
            Incoming("in/b", b""),
        ]
        link.publish([Outgoing("out/a", b"x" * 300), Outgoing("out/b", b"y", 1, True)])
        assert link.confirmed == 0
        await link.flush()
        assert link.confirmed == 1
    other.wait_for(lambda got: len(got) == 2)
    assert other.messages == [("out/a", b"x" * 300, 0, False), ("out/b", b"y", 1, False)]
    assert broker.client("out/#").wait_for(list) == [("out/b", b"y", 1, True)]


async def test_receive_ends_on_a_timeout_or_a_wake(config):
    async with connect(config) as link:
        assert await link.receive(0) == await link.receive(0.01) == []
        link.wake()
        assert await link.receive() == []
        asyncio.get_running_loop().call_later(0.01, link.wake)
        assert await link.receive() == []
        assert not link.backlog


async def test_only_what_was_not_acknowledged_comes_again(config):
    async with connect(config, persistent=True) as link:
        await link.subscribe(["s"])
        await send(config, numbered("s", 3))
        link.acknowledge((await collect(link, 3, acknowledge=False))[:2])
    async with connect(config, persistent=True) as link, connect(config) as tool:
        assert link.session_present and not tool.session_present
        assert await collect(link, 1) == [Incoming("s", b"2", duplicate=True, packet_id=3)]
        await send(config, numbered("s", 1))
        assert payloads(await collect(link, 1)) == [b"0"]


async def test_the_will_is_published_only_after_a_failure(broker, config):
    watcher = broker.client("status")
    async with connect(config, will=Outgoing("status", b"never")):
        pass
    with pytest.raises(KeyError):
        async with connect(config, will=OFFLINE):
            raise KeyError
    assert payloads(watcher.wait_for(list)) == [b"offline"]


async def test_a_burst_wraps_packet_ids(config):
    burst = numbered("s", 200_000)
    async with connect(config) as sender, connect(config) as receiver:
        await receiver.subscribe(["s"])
        sender.publish(burst)
        _, received = await asyncio.gather(sender.flush(), collect(receiver, len(burst)))
        assert sender.confirmed == len(burst)
    assert payloads(received) == payloads(burst)


async def test_a_backlog_blocks_neither_the_suback_nor_our_confirmations(config):
    backlog = numbered("s", 100_000)
    async with connect(config, persistent=True) as link:
        await link.subscribe(["s"])
    await send(config, backlog)
    received = []
    async with connect(config, persistent=True) as link:
        await link.subscribe(["s"], ["s"])
        while len(received) < len(backlog):
            received += (batch := await collect(link, 1))
            assert len(batch) <= BATCH_MESSAGES
            link.publish([Outgoing("out", message.payload, 1) for message in batch])
            await link.drain()
        await link.flush()
        assert link.confirmed == len(backlog)
    assert payloads(received) == payloads(backlog)


async def test_a_stalled_reader_keeps_its_connection_and_its_bound(broker, protocol):
    config = BrokerConfig(url=broker.url, protocol=protocol, keepalive="1s")
    flood = [Outgoing("s", bytes([number]) * 200_000) for number in range(50)]
    async with connect(config) as link, connect(config) as sender:
        await link.subscribe(["s"])
        for message in flood:
            sender.publish([message])
            await sender.flush()
        await asyncio.sleep(3)
        assert sum(map(len, payloads(link._inbox.messages))) < 3 * BATCH_BYTES
        assert payloads(await collect(link, len(flood))) == payloads(flood)
        link.publish(numbered("out", 1))
        await link.flush()


async def test_a_refusal_behind_an_endless_backlog_is_raised_later():
    async def script(reader, writer):
        writer.write(ACCEPTED)
        _, subscribe = await read_packet(reader)
        writer.write(TINY * 150_000 + b"\x90\x04" + subscribe[:2] + b"\x00\x87")

    async with scripted_broker(script) as config, connect(config) as link:
        await link.subscribe(["t"])
        assert len(link._inbox.messages) < 100_000
        await collect(link, 150_000)
        with pytest.raises(LinkError, match="subscription to 't'"):
            await link.receive(20)


async def test_a_slow_socket_drops_only_replaced_messages():
    resume, finished, seen = asyncio.Event(), asyncio.Event(), []

    async def script(reader, writer):
        writer.write(ACCEPTED)
        await resume.wait()
        while not finished.is_set():
            header, body = await read_packet(reader)
            seen.append((body[2:3], body[-1]))
            if header & 2:
                writer.write(b"\x40\x02" + body[3:5])
                if body[-1] == 199:
                    finished.set()

    async with scripted_broker(script) as config, connect(config) as link:
        for number in range(200):
            last = bytes([number])
            link.publish([Outgoing(topic, last * 50_000) for topic in "ab"])
            link.publish([Outgoing("c", last, 1)])
        resume.set()
        await link.flush()
        assert len(seen) + link.replaced == 600 and link.replaced > 0
    assert [number for topic, number in seen if topic == b"c"] == list(range(200))
    assert {(b"a", 199), (b"b", 199)} <= set(seen)


async def test_receive_maximum_is_honoured_and_confirmed_has_no_gap():
    async def script(reader, writer):
        writer.write(b"\x20\x06\x00\x00\x03\x21\x00\x03")
        ids = [(await read_packet(reader))[1][3:5] for _ in range(3)]
        writer.write(b"\x40\x02" + ids[0] + b"\x40\x02" + ids[2] + TINY)

    async with scripted_broker(script) as config, connect(config) as link:
        link.publish(numbered("s", 10))
        await link.receive()
        assert link.confirmed == 1
        assert len(link._outbox._in_flight) == 3


async def test_the_limits_of_the_broker_are_honoured():
    with Mosquitto("max_packet_size 200", "retain_available false") as broker:
        watcher = broker.client("#")
        async with connect(BrokerConfig(url=broker.url), will=OFFLINE) as link:
            for qos in (0, 1):
                bad = [Outgoing("big", bytes(300), qos), Outgoing("a/#", b"", qos)]
                link.publish(
                    [*bad, Outgoing("x" * 70_000, b"", qos), Outgoing("s", b"1", qos, True)]
                )
            await link.flush()
            assert (link.protocol, link.confirmed, link.rejected) == ("5", 4, 6)
        assert watcher.wait_for(lambda got: len(got) == 2 and payloads(got)) == [b"1", b"1"]


async def test_a_broker_with_only_qos_0_is_used_and_named():
    with Mosquitto("max_qos 0") as broker, capture_logs() as logs:
        async with connect(BrokerConfig(url=broker.url), will=OFFLINE) as link:
            await link.subscribe(["s"])
            link.publish(numbered("s", 2))
            assert payloads(await collect(link, 2)) == [b"0", b"1"]
            assert (link.protocol, link.confirmed) == ("5", 2)
    assert "only QoS 0" in logs[0]["event"]


async def test_refused_messages_are_logged_once_and_counted():
    # With no limit on its queues, Debian's Mosquitto 2.0.11 also hangs up after each refusal.
    with Mosquitto(acl="topic read #", max_queued_messages=1000) as broker, capture_logs() as logs:
        async with connect(BrokerConfig(url=broker.url)) as link:
            link.publish(numbered("s", 50))
            await link.flush()
            assert link.confirmed == link.rejected == 50
    assert [entry["cause"] for entry in logs] == ["the broker answered: Not authorized"]


async def test_a_huge_payload_is_cut_and_costs_nothing_else(config):
    sizes = [MAX_PAYLOAD_BYTES, MAX_PAYLOAD_BYTES + 9, 20 * MAX_PAYLOAD_BYTES, 1]
    async with connect(config) as link:
        await link.subscribe(["s"])
        await send(config, [Outgoing("s", b"x" * size, 1) for size in sizes])
        received = payloads(await collect(link, 4))
    assert received == [b"x" * min(size, MAX_PAYLOAD_BYTES + 1) for size in sizes]


async def test_a_topic_that_is_not_utf_8_is_delivered():
    script = saying(ACCEPTED, b"\x30\x06\x00\x02\xff/\x00x")
    async with scripted_broker(script) as config, connect(config) as link:
        assert await link.receive() == [Incoming("\ufffd/", b"x")]


@pytest.mark.parametrize(
    ("last_words", "cause"),
    [(b"\x30\x01\x00", "not MQTT"), (b"\xe0\x01\x8e", "client_id"), (b"", "went silent")],
)
async def test_a_lost_connection_gives_its_messages_and_then_its_cause(last_words, cause):
    script = saying(ACCEPTED, TINY, last_words)
    async with scripted_broker(script, keepalive="1s") as config, connect(config) as link:
        assert await link.receive() == [Incoming("t", b"x")]
        with pytest.raises(LinkError, match=cause):
            await link.receive()
        link.publish(numbered("s", 1))
        with pytest.raises(LinkError, match=cause):
            await link.flush()


async def test_a_second_client_with_our_id_ends_the_connection(config):
    async with connect(config, persistent=True) as first, connect(config, persistent=True):
        with pytest.raises(LinkError):
            await first.receive()


@pytest.mark.parametrize("options", [{}, {"tls": True}, {"tls": True, "websockets": True}])
async def test_nagle_is_off(options):
    with Mosquitto(**options) as broker:
        ca_file = broker.certificates and broker.certificates.ca_file
        async with connect(BrokerConfig(url=broker.url, ca_file=ca_file)) as link:
            assert link._channel._tcp.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


async def test_drain_waits_for_confirmations_but_not_behind_a_flood():
    flood = asyncio.Event()

    async def script(_, writer):
        writer.write(ACCEPTED)
        await flood.wait()
        writer.write(TINY * 200_000)

    async with scripted_broker(script) as config, connect(config) as link:
        link.publish(numbered("s", 20_000))
        draining = asyncio.create_task(link.drain())
        assert not (await asyncio.wait([draining], timeout=0.1))[0]
        flood.set()
        await draining
        with pytest.raises(LinkError, match="unread messages"):
            await link.flush()
        assert len(await collect(link, 200_000)) == 200_000
