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
from streamhmm.cluster.client import Client
from streamhmm.cluster.leases import BEAT_SECONDS, Member
from streamhmm.config.broker import BrokerConfig
from streamhmm.errors import InputError
from streamhmm.mqtt import Link, LinkError, connect
from streamhmm.protocol.messages import Outgoing

log = structlog.get_logger()

_FIRST_WORD_SECONDS = 2.0


class Status:
    def __init__(self, broker: BrokerConfig, topic: str) -> None:
        self._broker, self.topic = broker, topic
        self.offline = Outgoing(topic, b"offline", qos=1, retain=True)
        self.is_online = False
        self._link: Link | None = None  # the one with the will
        self._is_due, self._has_spoken = asyncio.Event(), asyncio.Event()
        self._is_relieved = self._is_over = False
        self._heirs: dict[str, int] = {}  # the beat of each, when first seen since we last spoke

    @asynccontextmanager
    async def kept(self, client: Client) -> AsyncIterator[None]:
        """Leaving by an exception lets the server publish our will."""
        # Storing is the last thing that a server does with a will, so our answer comes after.
        await client.subscribe(subjects.when_stored(self.topic), cb=self._correct)
        await client.flush()
        speaker = asyncio.create_task(self._speak_when_due())
        try:
            yield
            self._is_over = True
            self._rouse()
            await speaker
        finally:
            speaker.cancel()

    @property
    def has_will(self) -> bool:
        return self._has_spoken.is_set()

    async def say_online(self) -> None:
        self.is_online = True
        self._rouse()
        with suppress(TimeoutError):  # the leases cannot wait long
            await asyncio.wait_for(self._has_spoken.wait(), _FIRST_WORD_SECONDS)

    def follow(self, workers: dict[str, Member], name: str) -> None:
        """Take or give up the will, going by the table that we, `name`, have just written."""
        if not self.has_will:
            if self.is_online and not any(each.has_will for each in workers.values()):
                self._rouse()
            return
        _, *newer = dropwhile(lambda other: other != name, workers)
        for other in newer:
            if (heir := workers[other]).has_will:
                # The very next beat may have been on its way before we spoke.
                self._is_relieved |= heir.beat > self._heirs.setdefault(other, heir.beat) + 1

    async def _correct(self, message: Msg) -> None:
        if self.is_online and message.data == self.offline.payload:
            self._rouse()

    def _rouse(self) -> None:
        self._is_due.set()
        if self._link is not None:
            self._link.wake()

    async def _speak_when_due(self) -> None:
        while not self._is_over and await self._is_due.wait() and not self._is_over:
            try:
                async with (
                    AsyncExitStack() as once_disconnected,
                    connect(self._broker, will=self.offline) as self._link,
                ):
                    log.info("keeping the last will")
                    once_disconnected.callback(log.info, "gave up the last will")
                    try:
                        await self._speak(self._link)
                    finally:
                        self._has_spoken.clear()
            except (LinkError, InputError):  # which the worker's other connections report
                self._is_due.set()
                await asyncio.sleep(BEAT_SECONDS)

    async def _speak(self, link: Link) -> None:
        while not self._is_over and (self._is_due.is_set() or not self._is_relieved):
            is_due = self._is_due.is_set()
            self._is_due.clear()
            if is_due and self.is_online:
                link.publish([Outgoing(self.topic, b"online", qos=1, retain=True)])
                await link.flush()
                self._heirs, self._is_relieved = {}, False
                self._has_spoken.set()
            await link.receive(BEAT_SECONDS)
