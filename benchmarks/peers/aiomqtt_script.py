"""The plain script on aiomqtt: python -m benchmarks.peers.aiomqtt_script PORT 5|3.1.1"""

import asyncio
import socket
import sys

import aiomqtt

from benchmarks.peers.model import INPUT_FILTER, estimate

VERSIONS = {"5": aiomqtt.ProtocolVersion.V5, "3.1.1": aiomqtt.ProtocolVersion.V311}


async def main(port, protocol):
    no_delay = (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    async with aiomqtt.Client(
        "127.0.0.1", int(port), protocol=VERSIONS[protocol], socket_options=[no_delay]
    ) as client:
        await client.subscribe(INPUT_FILTER, qos=1)
        print("ready", flush=True)
        async for message in client.messages:
            await client.publish(*estimate(message.topic.value, message.payload))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
