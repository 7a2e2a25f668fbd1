"""The daemon's loop on one machine: stay connected, reload and stop."""

import asyncio
import math
import time
from contextlib import suppress
from zlib import crc32

import structlog

from streamhmm.errors import InputError
from streamhmm.files.config import Loaded
from streamhmm.mqtt import AnswerLost, Backoff, Link, LinkError, Refusals, connect
from streamhmm.protocol.filters import matches
from streamhmm.protocol.messages import Outgoing
from streamhmm.runner.runner import Runner
from streamhmm.runner.service_state import ServiceState
from streamhmm.service.clock import MachineClock
from streamhmm.service.session import Session
from streamhmm.service.transport import SessionTransport
from streamhmm.store.journal import Stopped, StoreJournal

log = structlog.get_logger()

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
        self._dropped, self._warned_at = 0, -math.inf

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
                self._clock = MachineClock(self._runner.engine.present.now)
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
                self._link = self._connecting = None

            if self._stopping.is_set():
                break
            delay = backoff.delay()
            if backoff.is_dropped_often:
                client_id = await self._client_id()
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
        service, runner = self._service, self._runner
        broker, status = service.config.broker, service.setup.topics.status
        offline = Outgoing(status, b"offline", qos=1, retain=True)
        named = broker.model_copy(update={"client_id": await self._client_id()})
        async with (
            asyncio.timeout(None) as self._connecting,
            connect(named, will=offline, persistent=True, refusals=self._refusals) as link,
        ):
            self._link, self._connecting = link, None
            backoff.connected()
            await self._note_session(link, f"{named.client_id} at {broker.address}")
            await (session := Session(link, runner, self._clock, service)).begin()
            topics = await self._subscribe(link)
            session.greet()
            service.health.broker_problem = None
            service.health.connections += 1
            log.info("ready", broker=broker.address, protocol=link.protocol, topics=topics)
            try:
                while not self._stopping.is_set():
                    if self._reloaded is not None:
                        await self._take_reload()
                        if (broker, status) != (service.config.broker, service.setup.topics.status):
                            break
                        await self._subscribe(link)
                    await session.take_turn()
                    self._note_losses(session)
                    await runner.tidy()
                service.health.broker_problem = "disconnecting"
                _hang_up_soon(link)
                with suppress(LinkError):
                    await link.flush()
            finally:
                await session.end()
            link.publish([offline])
            with suppress(LinkError):
                await link.flush()

    async def _client_id(self) -> str:
        """Daemons with one id would throw each other off, so by default each store has its own."""
        if "client_id" in self._service.config.broker.model_fields_set:
            return self._service.config.broker.client_id
        topics = "\n".join(self._service.setup.routes.subscriptions()).encode()
        client_id = self._journal.recall("client_id", f"streamhmm-{crc32(topics):08x}")
        await self._journal.remember("client_id", client_id)
        return client_id

    async def _note_session(self, link: Link, name: str) -> None:
        is_lost = not link.session_present and self._journal.recall("session", "") == name
        if is_lost and not self._service.config.broker.embedded:
            self._service.health.sessions_lost += 1
            log.warning(
                "the broker has lost our session, and any readings that waited in it;"
                " turn its persistence on, and let sessions last",
                session=name,
            )
        await self._journal.remember("session", name)

    async def _subscribe(self, link: Link) -> list[str]:
        # The session outlives us, so a filter is on record for as long as the broker may have it.
        wanted, status = (
            self._service.setup.routes.subscriptions(),
            self._service.setup.topics.status,
        )
        watched = [] if any(matches(each, status) for each in wanted) else [status]
        previous: list[str] = self._journal.recall("subscriptions", [])
        await self._journal.remember("subscriptions", sorted({*previous, *wanted, *watched}))
        if await link.subscribe(wanted, previous, watched):
            await self._journal.remember("subscriptions", [*wanted, *watched])
        return wanted

    def _note_losses(self, session: Session) -> None:
        health = self._service.health
        health.redelivered = self._transport.redelivered
        dropped = self._transport.redeliveries.dropped - self._dropped
        if dropped and not session.is_catching_up:
            self._dropped += dropped
            if not (dropped := max(0, dropped - session.take_lost_markers())):
                return
            health.dropped_by_broker += dropped
            if time.monotonic() - self._warned_at > _WARNING_SECONDS:
                self._warned_at = time.monotonic()
                log.warning(
                    "the broker dropped readings meant for us; raise its max_queued_messages",
                    dropped=health.dropped_by_broker,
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
