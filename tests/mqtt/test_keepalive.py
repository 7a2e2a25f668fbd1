"""An answer that the broker has dropped ends the connection. One that is only late does not."""

import asyncio
from contextlib import nullcontext, suppress

import pytest

from streamhmm.config.broker import BrokerConfig
from streamhmm.mqtt import AnswerLost, LinkError, connect, keepalive
from streamhmm.protocol.messages import Outgoing
from tests.support.brokers import Mosquitto
from tests.support.links import ACCEPTED, numbered, read_packet, scripted_broker, send

PING, PONG = 0xC0, b"\xd0\0"


@pytest.fixture(autouse=True)
def quick_rounds(monkeypatch):
    monkeypatch.setattr(keepalive, "_ROUND_SECONDS", 0.02)


def answer_to(header, body):
    return PONG if header == PING else b"\x40\2" + body[3:5]


async def test_a_dropped_answer_ends_the_connection():
    async def script(reader, writer):
        writer.write(ACCEPTED)
        while packet := await read_packet(reader):
            if not packet[1].endswith(b"2"):
                writer.write(answer_to(*packet))

    async with scripted_broker(script) as config, connect(config) as link:
        link.publish(numbered("s", 5))
        with pytest.raises(AnswerLost, match="max_queued_messages"):
            await link.flush()
        assert link.confirmed == 2


@pytest.mark.parametrize("drops", [False, True])
async def test_pings_in_a_flood_reveal_drops_though_we_publish_nothing(drops):
    async def script(reader, writer):
        writer.write(ACCEPTED + b"\x30\x04\0\1t\0" * 50_000)
        if drops:
            assert (await read_packet(reader))[0] == PING
        while (await read_packet(reader))[0] == PING:
            writer.write(PONG)

    outcome = pytest.raises(AnswerLost, match="dropped packets") if drops else nullcontext()
    async with scripted_broker(script) as config, connect(config) as link:
        with outcome:
            while await link.receive(30 if drops else 0.3):
                pass


async def test_an_answer_may_be_any_time_behind_if_later_ones_are_too():
    async def script(reader, writer):
        writer.write(ACCEPTED)
        packets = [await read_packet(reader) for _ in range(20)]
        writer.write(b"".join(answer_to(*packet) for packet in packets))

    async with scripted_broker(script) as config, connect(config) as link:
        link.publish(numbered("s", 5))
        await link.flush()
        assert link.confirmed == 5


async def test_a_flood_that_fills_mosquittos_queue_does_not_hold_our_messages_for_good(protocol):
    with Mosquitto(max_queued_messages=10) as broker:
        config = BrokerConfig(url=broker.url, protocol=protocol)
        async with connect(config) as link, asyncio.timeout(30):
            await link.subscribe(["s"])
            for _ in range(50):
                await send(config, [Outgoing("s", bytes(50_000))] * 10 + numbered("t", 1))
            link.publish(numbered("t", 1))
            try:
                while not link.confirmed:  # as with a build that drops only messages
                    await link.receive(0.05)
            except AnswerLost:
                assert "are being dropped" in broker.log


async def test_hearing_waits_out_a_stall_and_ends_on_a_wake_or_a_loss():
    resume = asyncio.Event()

    async def script(reader, writer):
        writer.write(ACCEPTED)
        await resume.wait()
        for _ in range(2):
            writer.write(answer_to(*await read_packet(reader)))
        await read_packet(reader)
        writer.transport.abort()

    async with scripted_broker(script) as config, connect(config) as link:
        link._keepalive.stop()  # so that the script sees only these pings
        for end in (link.wake, resume.set):
            hearing = asyncio.create_task(link.hear())
            assert not (await asyncio.wait([hearing], timeout=0.1))[0]
            end()
            await hearing
            assert await link.receive(0.05) == []
        with pytest.raises(LinkError):
            await link.hear()


async def test_hearing_often_is_no_sign_of_dropped_answers(config, monkeypatch):
    monkeypatch.setattr(keepalive, "_ROUND_SECONDS", 0.3)
    async with connect(config) as link:
        await link.subscribe(["s"])
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                while True:
                    await link.hear()
        link.publish(numbered("s", 1))
        while not link.backlog:
            await link.hear()
        pings = link._keepalive._pings
        await link.hear()
        assert link._keepalive._pings == pings and len(await link.receive()) == 1
