"""The plain script on gmqtt: python -m benchmarks.peers.gmqtt_script PORT 5|3.1.1"""

import asyncio
import sys

import gmqtt
from gmqtt.mqtt.constants import MQTTv50, MQTTv311

from benchmarks.peers.model import INPUT_FILTER, estimate

VERSIONS = {"5": MQTTv50, "3.1.1": MQTTv311}


async def main(port, protocol):
    client = gmqtt.Client("gmqtt-script")
    client.on_message = lambda _, topic, payload, *__: client.publish(*estimate(topic, payload))
    client.on_subscribe = lambda *_: print("ready", flush=True)
    await client.connect("127.0.0.1", int(port), version=VERSIONS[protocol])
    client.subscribe(INPUT_FILTER, qos=1)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
