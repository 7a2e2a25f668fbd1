"""The `status` topic, which speaks for all workers.

Once every worker is dead, only a will can say so. But a will cannot know that others live on, so
just one worker keeps one. When that is published, those that are left take it back at once.

A worker says `online` only on a connection with a will, and gives that up only for a newer
worker's will that is seen to be alive afterwards. So no order of deaths leaves `online` standing.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import dropwhile

import structlog
from nats.aio.msg import Msg

from streamhmm.cluster import subjects
from streamhmm.cluster.client import NatsClient
from streamhmm.cluster.leases import BEAT_SECONDS, Member
from streamhmm.config.broker import BrokerConfig
from streamhmm.errors import InputError
from streamhmm.mqtt import Link, LinkError, connect
from streamhmm.protocol.messages import Outgoing

log = structlog.get_logger()

_ONLINE_TIMEOUT = 2.0


class StatusTopic:
    def __init__(self, broker: BrokerConfig, topic: str) -> None:
        self._broker, self.topic = broker, topic
        self.offline = Outgoing(topic, b"offline", qos=1, retain=True)
        self.is_online = False
        self._link: Link | None = None  # the one with the will
        self._is_due, self._has_published = asyncio.Event(), asyncio.Event()
        self._is_replaced = self._is_over = False
        self._successors: dict[str, int] = {}  # the first beat seen of each since we published

    @asynccontextmanager
    async def kept(self, client: NatsClient) -> AsyncIterator[None]:
        """Leaving by an exception lets the server publish our will."""
        # Storing is the last thing that a server does with a will, so our answer comes after.
        await client.subscribe(subjects.when_stored(self.topic), cb=self._correct)
        await client.flush()
        publisher = asyncio.create_task(self._publish_when_due())
        try:
            yield
            self._is_over = True
            self._wake()
            await publisher
        finally:
            publisher.cancel()

    @property
    def has_will(self) -> bool:
        return self._has_published.is_set()

    async def say_online(self) -> None:
        self.is_online = True
        self._wake()
        with suppress(TimeoutError):  # the leases cannot wait long
            await asyncio.wait_for(self._has_published.wait(), _ONLINE_TIMEOUT)

    def follow(self, workers: dict[str, Member], name: str) -> None:
        """Take or give up the will, going by the table that we, `name`, have just written."""
        if not self.has_will:
            if self.is_online and not any(each.has_will for each in workers.values()):
                self._wake()
            return
        _, *newer = dropwhile(lambda other: other != name, workers)
        for other in newer:
            if (each := workers[other]).has_will:
                # The very next beat may have been on its way before we published.
                self._is_replaced |= each.beat > self._successors.setdefault(other, each.beat) + 1

    async def _correct(self, message: Msg) -> None:
        if self.is_online and message.data == self.offline.payload:
            self._wake()

    def _wake(self) -> None:
        self._is_due.set()
        if self._link is not None:
            self._link.wake()

    async def _publish_when_due(self) -> None:
        while not self._is_over and await self._is_due.wait() and not self._is_over:
            try:
                async with (
                    AsyncExitStack() as once_disconnected,
                    connect(self._broker, will=self.offline) as self._link,
                ):
                    log.info("keeping the last will")
                    once_disconnected.callback(log.info, "gave up the last will")
                    try:
                        await self._hold_will(self._link)
                    finally:
                        self._has_published.clear()
            except (LinkError, InputError):  # which the worker's other connections report
                self._is_due.set()
                await asyncio.sleep(BEAT_SECONDS)

    async def _hold_will(self, link: Link) -> None:
        while not self._is_over and (self._is_due.is_set() or not self._is_replaced):
            is_due = self._is_due.is_set()
            self._is_due.clear()
            if is_due and self.is_online:
                link.publish([Outgoing(self.topic, b"online", qos=1, retain=True)])
                await link.flush()
                self._successors, self._is_replaced = {}, False
                self._has_published.set()
            await link.receive(BEAT_SECONDS)
