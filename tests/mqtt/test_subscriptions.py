import asyncio
from collections import Counter
from itertools import pairwise

import pytest

from streamhmm.mqtt import Redeliveries, connect
from streamhmm.protocol.messages import Outgoing
from tests.support.brokers import Mosquitto
from tests.support.links import collect, numbered, payloads, read_packet, scripted_broker, send

CHANGES = [["s/1"], ["s/#"], ["s/1", "s/2"], ["+/1"], ["s/+"]] * 8 + [["s/1"]]


@pytest.fixture(params=["mosquitto", "mosquitto-2.1"])
def broker(request):
    with Mosquitto(command=request.param) as running:
        yield running


@pytest.mark.parametrize("qos", [0, 1])
@pytest.mark.parametrize("queued", [0, 300])
async def test_changing_filters_under_load_neither_loses_nor_repeats(config, qos, queued):
    """The readings are all equal, so that no copy can be told by its content."""
    redeliveries, received, sent = Redeliveries(), [], queued
    changed = asyncio.Event()

    async def keep_sending():
        nonlocal sent
        async with connect(config) as sender:
            while not changed.is_set():
                sender.publish([Outgoing("s/1", b"same", qos)] * 5)
                sent += 5
                await sender.flush()
                await asyncio.sleep(0)
            sender.publish([Outgoing("s/1", b"last", 1)])
            await sender.flush()

    async with connect(config, persistent=True) as link:
        await link.subscribe(CHANGES[0])
    await send(config, [Outgoing("s/1", b"same", 1)] * queued)
    async with connect(config, persistent=True) as link:
        sending = asyncio.create_task(keep_sending())
        while sent == queued:
            await asyncio.sleep(0)
        for previous, wanted in pairwise(CHANGES):
            await link.subscribe(wanted, previous)
        changed.set()
        await sending
        while b"last" not in payloads(received[-50:]):
            received += redeliveries.sift(await collect(link, 1))
    assert Counter(payloads(received)) == {b"same": sent, b"last": 1}


async def test_an_old_filter_leaves_the_session(config):
    async with connect(config, persistent=True) as link:
        await link.subscribe(["old", "kept"])
    async with connect(config, persistent=True) as link:
        await link.subscribe(["new", "kept"], ["old", "kept"])
        await send(config, numbered("old", 1) + numbered("kept", 1) + numbered("new", 1))
        assert [message.topic for message in await collect(link, 2)] == ["kept", "new"]


async def test_a_wider_filter_brings_each_retained_message_once(config):
    await send(config, [Outgoing("s/2", b"kept", 1, True)])
    async with connect(config) as link:
        await link.subscribe(["s/1"])
        await link.subscribe(["s/#"], ["s/1"])
        link.publish(numbered("s/1", 1))
        assert payloads(await collect(link, 2)) == [b"kept", b"0"]


@pytest.mark.parametrize("previous", [["old/1"], ["s/+"], [f"s/{n:02}/#" for n in range(20)]])
async def test_no_packet_has_more_than_eight_filters(previous):
    wanted, subscribed = [f"s/{number:02}" for number in range(20)], set(previous)

    async def script(reader, writer):
        writer.write(b"\x20\x02\0\0")
        while (packet := await read_packet(reader))[0] != 0xE0:
            is_subscribe, rest, filters = packet[0] == 0x82, packet[1][2:], []
            while rest:
                filters.append(rest[2 : 2 + rest[1]].decode())
                rest = rest[2 + rest[1] + is_subscribe :]
            if len(filters) > 8:
                break
            (subscribed.update if is_subscribe else subscribed.difference_update)(filters)
            answer = packet[1][:2] + b"\1" * len(filters) * is_subscribe
            writer.write(bytes([0x90 if is_subscribe else 0xB0, len(answer)]) + answer)
        writer.transport.abort()

    async with scripted_broker(script, protocol="3.1.1") as config, connect(config) as link:
        await link.subscribe(wanted, previous)
    assert sorted(subscribed) == wanted
