"""Following topics from a tool, through a broker's outages, until the user has had enough."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from streamhmm.config.broker import BrokerConfig
from streamhmm.errors import InputError
from streamhmm.mqtt import Backoff, LinkError, connect
from streamhmm.protocol.messages import Incoming


async def until_stopped(job: Awaitable[object], seconds: float | None = None) -> None:
    """Return when the job ends, after `seconds`, or on SIGINT or SIGTERM."""
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(job)
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, task.cancel)
    if seconds is not None:
        loop.call_later(seconds, task.cancel)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()


@dataclass
class Listener:
    """Has a client id of its own, so it never displaces the daemon. `say` gets lines for people."""

    broker: BrokerConfig
    filters: Sequence[str]
    say: Callable[[str], None]
    has_listened: bool = False
    problem: str | None = "it has not answered yet"  # None while listening

    async def run(self, take: Callable[[list[Incoming]], bool | None]) -> None:
        """Give each batch to `take`, until it returns True."""
        backoff = Backoff()
        while True:
            try:
                return await self._session(take, backoff)
            except LinkError as error:
                is_news, self.problem = self.problem != str(error), str(error)
                if error.refused:
                    self.require_contact()
                if is_news:
                    self.say(f"No connection to {self.broker.address}: {error}. Trying again.")
            await asyncio.sleep(backoff.delay())

    def require_contact(self) -> None:
        """Raise if the broker never let us listen: silence must not pass for an empty result."""
        if not self.has_listened:
            raise InputError(f"{self.broker.address}: {self.problem}") from None

    async def _session(
        self, take: Callable[[list[Incoming]], bool | None], backoff: Backoff
    ) -> None:
        async with connect(self.broker) as link:
            backoff.connected()
            await link.subscribe(self.filters)
            self.has_listened, self.problem = True, None
            self.say(f"Now listening to {', '.join(self.filters)} on {self.broker.address}.")
            while True:
                batch = await link.receive()
                link.acknowledge(batch)
                if take(batch):
                    return
