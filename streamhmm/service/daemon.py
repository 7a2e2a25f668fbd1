"""The daemon's loop on one machine: connect, and take each batch through the commit order."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import closing, suppress

import structlog

from streamhmm.errors import InputError
from streamhmm.files.config import Loaded
from streamhmm.mqtt import AnswerLost, Backoff, Link, LinkError, connect
from streamhmm.protocol.messages import Incoming, Outgoing
from streamhmm.runner.backlog import Backlog
from streamhmm.runner.vitals import Vitals
from streamhmm.service.ledger import Entry, Ledger, Stopped, open_store

log = structlog.get_logger()

_ENTRY_BYTES = 1 << 18  # of payloads, which bounds the results that wait in memory
_ABSENCE_SECONDS = 2.0  # a turn this late has left readings waiting
_LONGEST_SLEEP = 10.0  # so that a change of the machine's clock is noticed
_GOODBYE_SECONDS = 3.0
_WARNING_SECONDS = 60.0


class Daemon:
    def __init__(self, vitals: Vitals) -> None:
        self._vitals = vitals
        self._stopping, self._nudged = asyncio.Event(), asyncio.Event()
        self._reloaded: Loaded | None = None
        self._link: Link | None = None
        self._connecting: asyncio.Timeout | None = None
        self._confirmed = self._dropped = 0
        self._backlog, self._warned_at = Backlog(), -math.inf
        self._turned_at = math.inf

    def stop(self) -> None:
        self._stopping.set()
        if self._connecting is not None:
            self._connecting.reschedule(0)
            self._connecting = None
        if self._link is not None:
            _hang_up_soon(self._link)
        self._nudge()

    def reload(self, loaded: Loaded) -> None:
        self._reloaded = loaded
        self._nudge()

    def _nudge(self) -> None:
        self._nudged.set()
        if self._link is not None:
            self._link.wake()

    async def run(self) -> None:
        vitals = self._vitals
        with suppress(Stopped), closing(await open_store(vitals, self._stopping)) as store:
            self._ledger = Ledger(store, vitals.setup, vitals, self._stopping)
            await self._ledger.reconfigure(vitals.setup)
            self._ledger.engine.outlet.observers = vitals.observers
            self._dropped, vitals.redelivered = self._ledger.redeliveries.dropped, 0
            vitals.engines = [self._ledger.engine]
            await self._stay_connected()
            await self._ledger.checkpoint()

    async def _stay_connected(self) -> None:
        backoff, vitals = Backoff(), self._vitals
        while not self._stopping.is_set():
            try:
                await self._take_reload()
                await self._session(backoff)
                continue
            except TimeoutError:  # `stop` cut a connection attempt short
                continue
            except (LinkError, InputError) as error:
                is_mistake = not isinstance(error, LinkError) or error.refused
                if is_mistake and not vitals.connections:
                    raise InputError(f"{vitals.config.broker.address}: {error}") from None
                vitals.broker_problem = str(error)
                if isinstance(error, AnswerLost):
                    backoff = Backoff()
            finally:
                if self._link is not None:
                    self._note_confirmed(self._link)
                self._link = self._connecting = None

            if self._stopping.is_set():
                break
            delay = backoff.delay()
            if backoff.is_dropped_often:
                client_id = vitals.config.broker.client_id
                vitals.broker_problem += f"; is another client using the client id {client_id!r}?"
            (log.error if is_mistake else log.warning)(
                "no connection to the broker",
                broker=vitals.config.broker.address,
                cause=vitals.broker_problem,
                retry_in=f"{delay:.1f}s",
            )
            with suppress(TimeoutError):
                await asyncio.wait_for(self._nudged.wait(), delay)
            self._nudged.clear()

    async def _session(self, backoff: Backoff) -> None:
        """One connection, until we stop or a reload changes how to connect."""
        vitals = self._vitals
        broker, status = vitals.config.broker, vitals.setup.topics.status
        offline = Outgoing(status, b"offline", qos=1, retain=True)
        async with (
            asyncio.timeout(None) as self._connecting,
            connect(broker, will=offline, persistent=True) as link,
        ):
            self._link, self._connecting = link, None
            self._confirmed = 1  # the first message, "online", is not the ledger's
            backoff.connected()
            await self._greet(link)

            counted = vitals.estimates_replaced, vitals.refused_by_broker
            while not self._stopping.is_set():
                if self._reloaded is not None:
                    self._publish(link, await self._take_reload())
                    if (broker, status) != (vitals.config.broker, vitals.setup.topics.status):
                        break
                    await self._subscribe(link)
                await self._turn(link)
                vitals.estimates_replaced = counted[0] + link.replaced
                vitals.refused_by_broker = counted[1] + link.rejected

            vitals.broker_problem = "disconnecting"
            _hang_up_soon(link)
            with suppress(LinkError):
                await link.flush()
            self._note_confirmed(link)
            self._link = None  # the confirmation that follows is not the ledger's
            link.publish([offline])
            with suppress(LinkError):
                await link.flush()

    async def _greet(self, link: Link) -> None:
        vitals, ledger = self._vitals, self._ledger
        greeting = Entry(time.time(), session_present=link.session_present)
        await ledger.commit(greeting)
        ledger.apply(greeting)
        await self._subscribe(link)
        online = Outgoing(vitals.setup.topics.status, b"online", qos=1, retain=True)
        link.publish([online, *ledger.unconfirmed])
        vitals.broker_problem = None
        vitals.connections += 1
        address = vitals.config.broker.address
        log.info("ready", broker=address, protocol=link.protocol, topics=ledger.subscriptions)
        if link.session_present:
            self._backlog.expect()

    async def _subscribe(self, link: Link) -> None:
        # The session outlives us, so a filter is on record for as long as the broker may have it.
        wanted, previous = self._vitals.setup.subscriptions(), self._ledger.subscriptions
        await self._ledger.remember_subscriptions(sorted({*previous, *wanted}))
        if await link.subscribe(wanted, previous):
            await self._ledger.remember_subscriptions(wanted)

    async def _turn(self, link: Link) -> None:
        """Wait for messages or for something to fall due, and deal with them."""
        engine, now = self._ledger.engine, time.time()
        due = max(engine.next_due, now + self._backlog.seconds_left)
        sleep = min(due - now, _LONGEST_SLEEP)
        batch = await link.receive(sleep)
        expected, now = self._turned_at + sleep, time.time()
        self._turned_at = now
        if now - expected > _ABSENCE_SECONDS:  # as after a full disk, or a suspended machine
            self._backlog.expect()
        if batch or now >= due or now < engine.outlet.now:
            *earlier, last = _slices(batch)
            is_backlog = self._backlog.seconds_left > 0
            for messages in earlier:
                await self._take(link, Entry(now, messages, is_backlog=is_backlog))
            await self._take(link, Entry(now, last, not is_backlog, is_backlog))
            if is_backlog and engine.is_behind:
                self._backlog.goes_on()
            self._note_dropped(now)
        self._note_confirmed(link)
        await self._ledger.tidy(now)

    async def _take(self, link: Link, entry: Entry) -> None:
        """The commit order. A crash between any two lines loses nothing and repeats no step."""
        self._note_confirmed(link)
        await self._ledger.commit(entry)
        link.acknowledge(entry.messages)
        self._publish(link, self._ledger.apply(entry))
        self._vitals.received += len(entry.messages)
        await link.drain()

    def _publish(self, link: Link, results: list[Outgoing]) -> None:
        link.publish(results)
        self._vitals.published += len(results)

    def _note_confirmed(self, link: Link) -> None:
        if link.confirmed > self._confirmed:
            self._ledger.confirm(link.confirmed - self._confirmed)
            self._confirmed = link.confirmed

    def _note_dropped(self, now: float) -> None:
        if dropped := self._ledger.redeliveries.dropped - self._dropped:
            self._dropped += dropped
            self._vitals.dropped_by_broker += dropped
            if abs(now - self._warned_at) > _WARNING_SECONDS:
                self._warned_at = now
                log.warning(
                    "the broker dropped readings meant for us; raise its max_queued_messages",
                    dropped=self._vitals.dropped_by_broker,
                )

    async def _take_reload(self) -> list[Outgoing]:
        if (loaded := self._reloaded) is None:
            return []
        self._reloaded = None
        self._vitals.config, self._vitals.setup = loaded
        results = await self._ledger.reconfigure(loaded.setup)
        log.info("reloaded", decoders=list(loaded.setup.decoders))
        return results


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
