"""The daemon's loop on one machine: connect, and take each batch through the commit order."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import suppress

import structlog

from streamhmm.errors import InputError
from streamhmm.files.config import Loaded
from streamhmm.ingest.dispatcher import Turn
from streamhmm.mqtt import AnswerLost, Backoff, Link, LinkError, Refusals, connect
from streamhmm.protocol.messages import Incoming, Outgoing
from streamhmm.runner.journal import Entry
from streamhmm.runner.runner import Runner
from streamhmm.runner.service_state import ServiceState
from streamhmm.service.transport import SessionTransport
from streamhmm.store.journal import Stopped, StoreJournal

log = structlog.get_logger()

_ENTRY_BYTES = 1 << 18  # of payloads, which bounds the results that wait in memory
_ABSENCE_SECONDS = 2.0  # a turn this late has left readings waiting
_LONGEST_SLEEP = 10.0  # so that a change of the machine's clock is noticed
_GOODBYE_SECONDS = 3.0
_WARNING_SECONDS = 60.0


class Daemon:
    def __init__(self, service: ServiceState) -> None:
        self._service = service
        self._stopping, self._woken = asyncio.Event(), asyncio.Event()
        self._reloaded: Loaded | None = None
        self._link: Link | None = None
        self._refusals = Refusals()
        self._connecting: asyncio.Timeout | None = None
        self._transport, self._journal = SessionTransport(), StoreJournal(service, self._stopping)
        self._runner = Runner(self._transport, self._journal, service)
        self._dropped, self._warned_at, self._turned_at = 0, -math.inf, math.inf

    def stop(self) -> None:
        self._stopping.set()
        if self._connecting is not None:
            self._connecting.reschedule(0)
            self._connecting = None
        if self._link is not None:
            _hang_up_soon(self._link)
        self._wake()

    def reload(self, loaded: Loaded) -> None:
        self._reloaded = loaded
        self._wake()

    def _wake(self) -> None:
        self._woken.set()
        if self._link is not None:
            self._link.wake()

    async def run(self) -> None:
        with suppress(Stopped):
            async with self._journal:
                await self._runner.recover()
                self._dropped, self._transport.redelivered = self._transport.redeliveries.dropped, 0
                self._service.engines = [self._runner.engine]
                await self._stay_connected()
                await self._runner.checkpoint()

    async def _stay_connected(self) -> None:
        backoff, service = Backoff(), self._service
        while not self._stopping.is_set():
            try:
                await self._take_reload()
                await self._session(backoff)
                continue
            except TimeoutError:  # `stop` cut a connection attempt short
                continue
            except (LinkError, InputError) as error:
                is_mistake = not isinstance(error, LinkError) or error.refused
                if is_mistake and not service.health.connections:
                    raise InputError(f"{service.config.broker.address}: {error}") from None
                service.health.broker_problem = str(error)
                if isinstance(error, AnswerLost):
                    backoff = Backoff()
            finally:
                self._runner.detach()
                self._link = self._connecting = None

            if self._stopping.is_set():
                break
            delay = backoff.delay()
            if backoff.is_dropped_often:
                client_id = service.config.broker.client_id
                service.health.broker_problem += (
                    f"; is another client using the client id {client_id!r}?"
                )
            (log.error if is_mistake else log.warning)(
                "no connection to the broker",
                broker=service.config.broker.address,
                cause=service.health.broker_problem,
                retry_in=f"{delay:.1f}s",
            )
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), delay)
            self._woken.clear()

    async def _session(self, backoff: Backoff) -> None:
        """One connection, until we stop or a reload changes how to connect."""
        service = self._service
        broker, status = service.config.broker, service.setup.topics.status
        offline = Outgoing(status, b"offline", qos=1, retain=True)
        async with (
            asyncio.timeout(None) as self._connecting,
            connect(broker, will=offline, persistent=True, refusals=self._refusals) as link,
        ):
            self._link, self._connecting = link, None
            backoff.connected()
            await self._greet(link)

            while not self._stopping.is_set():
                if self._reloaded is not None:
                    await self._take_reload()
                    if (broker, status) != (service.config.broker, service.setup.topics.status):
                        break
                    await self._subscribe(link)
                await self._turn(link)

            service.health.broker_problem = "disconnecting"
            _hang_up_soon(link)
            with suppress(LinkError):
                await link.flush()
            self._runner.detach()
            link.publish([offline])
            with suppress(LinkError):
                await link.flush()

    async def _greet(self, link: Link) -> None:
        service, runner, is_back = self._service, self._runner, link.session_present
        turn = Turn(time.time(), timers=False, after_absence=is_back, announce=not is_back)
        await runner.commit(greeting := Entry([turn], note=is_back))
        runner.apply(greeting)
        topics = await self._subscribe(link)
        runner.attach(link, Outgoing(service.setup.topics.status, b"online", qos=1, retain=True))
        service.health.broker_problem, self._turned_at = None, math.inf
        service.health.connections += 1
        log.info(
            "ready", broker=service.config.broker.address, protocol=link.protocol, topics=topics
        )

    async def _subscribe(self, link: Link) -> list[str]:
        # The session outlives us, so a filter is on record for as long as the broker may have it.
        wanted = self._service.setup.routes.subscriptions()
        previous: list[str] = self._journal.recall("subscriptions", [])
        await self._journal.remember("subscriptions", sorted({*previous, *wanted}))
        if await link.subscribe(wanted, previous):
            await self._journal.remember("subscriptions", wanted)
        return wanted

    async def _turn(self, link: Link) -> None:
        """Wait for messages or for something to fall due, and deal with them."""
        runner, due = self._runner, self._runner.engine.next_due
        sleep = min(max(0.0, due - time.time()), _LONGEST_SLEEP)
        batch = await link.receive(sleep)
        expected, now = self._turned_at + sleep, time.time()
        self._turned_at = now
        is_late = now - expected > _ABSENCE_SECONDS  # as after a full disk, or a suspended machine
        if batch or is_late or now >= due or now < runner.engine.present.now:
            *earlier, last = _slices(batch)
            for messages in earlier:
                await runner.take(Entry([Turn(now, messages, False, is_late)]))
            await runner.take(Entry([Turn(now, last, True, is_late)]))
            self._note_losses(now)
        await runner.tidy()

    def _note_losses(self, now: float) -> None:
        self._service.health.redelivered = self._transport.redelivered
        if dropped := self._transport.redeliveries.dropped - self._dropped:
            self._dropped += dropped
            self._service.health.dropped_by_broker += dropped
            if abs(now - self._warned_at) > _WARNING_SECONDS:
                self._warned_at = now
                log.warning(
                    "the broker dropped readings meant for us; raise its max_queued_messages",
                    dropped=self._service.health.dropped_by_broker,
                )

    async def _take_reload(self) -> None:
        if (loaded := self._reloaded) is not None:
            self._reloaded = None
            self._service.config, self._service.setup = loaded
            await self._runner.reconfigure()
            log.info("reloaded", decoders=list(loaded.setup.decoders))


def _hang_up_soon(link: Link) -> None:
    """End every wait for a broker that does not answer. It then publishes our will."""
    asyncio.get_running_loop().call_later(_GOODBYE_SECONDS, link.close)


def _slices(batch: list[Incoming]) -> Iterator[list[Incoming]]:
    start = size = 0
    for index, message in enumerate(batch):
        size += len(message.payload)
        if size > _ENTRY_BYTES and index > start:
            yield batch[start:index]
            start, size = index, len(message.payload)
    yield batch[start:]
