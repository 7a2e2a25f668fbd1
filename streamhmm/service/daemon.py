"""The daemon's loop on one machine: connect, and take each batch through the commit order."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import closing, suppress

import structlog

from streamhmm.errors import InputError
from streamhmm.files.config import Loaded
from streamhmm.service.ledger import Entry, Ledger, Stopped
from streamhmm.service.mqtt import Backoff, Link, LinkError, connect
from streamhmm.service.store import Store
from streamhmm.service.vitals import Vitals
from streamhmm.wire.messages import Incoming, Outgoing

log = structlog.get_logger()

_ENTRY_BYTES = 1 << 18  # of payloads, which bounds the results that wait in memory
_BACKLOG_PAUSE = 1.0  # seconds without an old reading, after which a backlog is over
_LONGEST_BACKLOG = 600.0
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
        self._timers_from = self._backlog_since = self._warned_at = -math.inf
        self._saved_at = time.time()

    def stop(self) -> None:
        self._stopping.set()
        if self._connecting is not None:
            self._connecting.reschedule(0)
            self._connecting = None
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
        with closing(Store(vitals.config.service.state_dir)) as store, suppress(Stopped):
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
            finally:
                self._link = self._connecting = None

            delay = backoff.delay()
            if backoff.dying_young:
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
        vitals, ledger = self._vitals, self._ledger
        broker, status = vitals.config.broker, vitals.setup.topics.status
        offline = Outgoing(status, b"offline", qos=1, retain=True)
        async with (
            asyncio.timeout(None) as self._connecting,
            connect(broker, will=offline, persistent=True) as link,
        ):
            self._link, self._connecting = link, None
            backoff.connected()
            greeting = Entry(time.time(), session_present=link.session_present)
            await ledger.commit(greeting)
            ledger.apply(greeting)
            await self._subscribe(link)
            link.publish([Outgoing(status, b"online", qos=1, retain=True), *ledger.unconfirmed])
            self._confirmed, vitals.broker_problem = 1, None
            vitals.connections += 1
            log.info(
                "ready", broker=broker.address, protocol=link.protocol, topics=ledger.subscriptions
            )
            self._timers_from = time.time() + _BACKLOG_PAUSE * link.session_present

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
            with suppress(TimeoutError, LinkError):
                await asyncio.wait_for(link.flush(), _GOODBYE_SECONDS)
            self._note_confirmed(link)
            link.publish([offline])
            with suppress(TimeoutError, LinkError):
                await asyncio.wait_for(link.flush(), _GOODBYE_SECONDS / 3)

    async def _subscribe(self, link: Link) -> None:
        # The session outlives us, so a filter is on record for as long as the broker may have it.
        wanted, previous = self._vitals.setup.subscriptions(), self._ledger.subscriptions
        await self._ledger.remember_subscriptions(sorted({*previous, *wanted}))
        await link.subscribe(wanted, previous)
        await self._ledger.remember_subscriptions(wanted)

    async def _turn(self, link: Link) -> None:
        """The commit order. A crash between any two lines loses nothing and repeats no step."""
        ledger = self._ledger
        due = max(ledger.engine.next_due, self._timers_from)
        batch = await link.receive(min(due - time.time(), _LONGEST_SLEEP))
        now = time.time()
        if batch or now >= due or now < ledger.engine.outlet.now:
            for messages in _slices(batch):
                self._note_confirmed(link)
                entry = Entry(
                    now, messages, timers=not 0 < self._timers_from - now <= _BACKLOG_PAUSE
                )
                await ledger.commit(entry)
                link.acknowledge(messages)
                self._publish(link, ledger.apply(entry))
                await link.drain()
            self._after_batch(len(batch), now)

        is_overdue = abs(now - self._saved_at) > self._vitals.config.service.idle_after
        if ledger.is_journal_long or (is_overdue and not ledger.is_journal_empty):
            self._note_confirmed(link)
            await ledger.checkpoint()
            self._saved_at = now
        elif is_overdue:
            ledger.engine.saved(now - self._vitals.config.service.idle_after)
            self._saved_at = now

    def _publish(self, link: Link, results: list[Outgoing]) -> None:
        link.publish(results)
        self._vitals.published += len(results)

    def _note_confirmed(self, link: Link) -> None:
        if link.confirmed > self._confirmed:
            self._ledger.confirm(link.confirmed - self._confirmed)
            self._confirmed = link.confirmed

    def _after_batch(self, received: int, now: float) -> None:
        self._vitals.received += received
        if received and self._ledger.engine.is_behind:
            if now > self._timers_from:
                self._backlog_since = now
            if now < self._backlog_since + _LONGEST_BACKLOG or self._backlog_since == -math.inf:
                self._timers_from = now + _BACKLOG_PAUSE
        elif self._timers_from > now + _BACKLOG_PAUSE:
            self._timers_from = now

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


def _slices(batch: list[Incoming]) -> Iterator[list[Incoming]]:
    start = size = 0
    for index, message in enumerate(batch):
        size += len(message.payload)
        if size > _ENTRY_BYTES and index > start:
            yield batch[start:index]
            start, size = index, len(message.payload)
    yield batch[start:]
