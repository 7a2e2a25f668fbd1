"""For tests of the link: ways to send and collect, and a broker that follows a script."""

import asyncio
from contextlib import asynccontextmanager

from streamhmm.config.broker import BrokerConfig
from streamhmm.mqtt import connect
from streamhmm.protocol.messages import Outgoing

ACCEPTED = b"\x20\x03\x00\x00\x00"  # An MQTT 5 CONNACK


def numbered(topic, count, qos=1):
    return [Outgoing(topic, b"%d" % number, qos) for number in range(count)]


def payloads(messages):
    return [message.payload for message in messages]


async def send(config, messages):
    async with connect(config) as link:
        link.publish(messages)
        await link.flush()


async def collect(link, count, acknowledge=True):
    messages = []
    while len(messages) < count:
        batch = await link.receive(20)
        assert batch, f"only {len(messages)} of {count} messages came"
        messages += batch
        if acknowledge:
            link.acknowledge(batch)
    return messages


async def read_packet(reader):
    header, length, shift = (await reader.readexactly(1))[0], 0, 0
    while True:
        digit = (await reader.readexactly(1))[0]
        length, shift = length | (digit & 127) << shift, shift + 7
        if digit < 128:
            return header, await reader.readexactly(length)


@asynccontextmanager
async def scripted_broker(script, **settings):
    """Runs `script(reader, writer)` after each CONNECT, and then holds the connection open."""
    handlers = []

    async def handle(reader, writer):
        try:
            await read_packet(reader)
            await script(reader, writer)
            while (await read_packet(reader))[0] != 0xE0:
                pass
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.transport.abort()

    server = await asyncio.start_server(
        lambda *ends: handlers.append(asyncio.create_task(handle(*ends))), "127.0.0.1", 0
    )
    try:
        yield BrokerConfig(url=f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}", **settings)
    finally:
        server.close()
        for handler in handlers:
            handler.cancel()
        await asyncio.wait(handlers)


def saying(*packets):
    async def script(_, writer):
        writer.write(b"".join(packets))

    return script
