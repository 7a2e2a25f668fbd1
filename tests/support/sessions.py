"""A subscriber that can be cut off at any point, and keeps only what the daemon would."""

import asyncio
from contextlib import asynccontextmanager, suppress

from streamhmm.mqtt import LinkError, Redeliveries, connect


class Session:
    def __init__(self, config, filters=("s/+",)):
        self._config, self._filters = config, filters
        self.redeliveries, self.kept, self.received = Redeliveries(), [], 0

    @asynccontextmanager
    async def connected(self, may_fail=False):
        """Ends as in a kill, with no DISCONNECT."""
        self.redeliveries = Redeliveries.load(self.redeliveries.dump())
        with suppress(InterruptedError, *[LinkError] * may_fail):
            async with connect(self._config, persistent=True) as self.link:
                self.redeliveries.connected(self.link.session_present)
                await self.link.subscribe(self._filters)
                yield self.link
                raise InterruptedError

    async def take(self, timeout=30, acknowledge=True):
        batch = await self.link.receive(timeout)
        self.received += len(batch)
        self.kept += self.redeliveries.sift(batch)
        if acknowledge:
            self.link.acknowledge(batch)
        return batch

    async def take_until(self, count, acknowledge=True):
        """Until it has kept so many in all."""
        async with asyncio.timeout(60):
            while len(self.kept) < count:
                await self.take(acknowledge=acknowledge)

    async def settle(self):
        """Until the broker has read our acknowledgements. It then owes no older answer."""
        while not self.link.backlog:
            answers = self.link._keepalive._answers
            await self.link.hear()
            if self.link._keepalive._answers > answers:
                await asyncio.sleep(0.2)  # RabbitMQ and NATS pass them on to another process
                return
