"""The `status` topic, which speaks for all workers.

Once every worker is dead, only a will can say so. So each has one, and when a will is published,
those that are left take it back at once.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from nats.aio.msg import Msg

from streamhmm.config.broker import BrokerConfig
from streamhmm.config.setup import Setup
from streamhmm.service.cluster import subjects
from streamhmm.service.cluster.client import Client
from streamhmm.service.cluster.servers import listener
from streamhmm.service.mqtt import Link, connect
from streamhmm.wire.messages import Outgoing


def _message(topic: str, word: bytes) -> Outgoing:
    return Outgoing(topic, word, qos=1, retain=True)


class Status:
    def __init__(self, link: Link, topic: str) -> None:
        self._link, self.topic = link, topic
        self.is_online = False

    @classmethod
    @asynccontextmanager
    async def kept(
        cls, client: Client, broker: BrokerConfig, setup: Setup
    ) -> AsyncIterator["Status"]:
        topic = setup.topics.status
        async with connect(listener(broker), will=_message(topic, b"offline")) as link:
            status = cls(link, topic)
            # Storing is the last thing that a server does with a will, so our answer comes after.
            await client.subscribe(subjects.when_stored(topic), cb=status._correct)
            await client.flush()
            yield status

    def say_online(self) -> None:
        self.is_online = True
        self._link.publish([_message(self.topic, b"online")])

    async def say_offline(self) -> None:
        self.is_online = False
        self._link.publish([_message(self.topic, b"offline")])
        await self._link.flush()

    async def wait(self, seconds: float) -> None:
        """Until then or a `wake`. Raises LinkError if the connection is lost."""
        await self._link.receive(seconds)

    def wake(self) -> None:
        self._link.wake()

    async def _correct(self, message: Msg) -> None:
        if self.is_online and message.data == b"offline":
            self.say_online()
