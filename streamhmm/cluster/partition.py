"""The loop of one partition, for as long as this worker holds its lease."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from streamhmm.cluster import subjects
from streamhmm.cluster.client import FAILURES, NatsClient
from streamhmm.cluster.intake import Arrivals, Intake
from streamhmm.cluster.journal import Journal
from streamhmm.cluster.ledger import Call, Ledger
from streamhmm.cluster.servers import listener, provide_partition
from streamhmm.engine.engine import Engine
from streamhmm.errors import InputError
from streamhmm.mqtt import Link, LinkError, connect
from streamhmm.protocol.messages import Incoming, Outgoing
from streamhmm.runner.backlog import Backlog
from streamhmm.runner.vitals import Vitals

log = structlog.get_logger()

_RETRY_SECONDS = 0.5
_CONNECT_SECONDS = 5.0
_GOODBYE_SECONDS = 3.0
_CLOCK_WAS_SET_BACK = 60.0

# A turn costs as much as some fifty messages, so a busy partition lets them gather: for so many
# seconds after a batch of at least this size. Each divides the longest, so partitions wake together
# and share their reads and writes.
_GATHERING = ((400, 0.06), (24, 0.48), (5, 0.24), (2, 0.06))


async def _gather(batch: int) -> None:
    if seconds := next((seconds for least, seconds in _GATHERING if batch >= least), None):
        await asyncio.sleep(-time.monotonic() % seconds)


class Partition:
    def __init__(
        self, number: int, client: NatsClient, vitals: Vitals, is_leased: Callable[[], bool]
    ) -> None:
        self._number, self._client, self._vitals = number, client, vitals
        self._is_leased = is_leased
        self._log = log.bind(partition=number)
        self._intake: Intake | None = None
        self._broadcasts: list[Incoming] = []
        self._confirmed = self._replaced = self._rejected = 0
        self._backlog, self._usual_batch = Backlog(), 0
        self.is_stopping = self.is_serving = False
        self.problem: str | None = None

    def stop(self) -> None:
        self.is_stopping = True
        self.wake()

    def broadcast(self, message: Incoming) -> None:
        """Take a message that is meant for every partition."""
        self._broadcasts = [message]
        self.wake()

    def wake(self) -> None:
        if self._intake is not None:
            self._intake.wake()

    async def run(self) -> None:
        while not self.is_stopping:
            try:
                if self._is_leased():
                    await self._session()
                    continue
            except (InputError, LinkError, *FAILURES) as error:
                if isinstance(error, InputError) and not self._vitals.connections:
                    raise
                if self.problem != (problem := str(error) or type(error).__name__):
                    self._log.warning("a partition was interrupted", cause=problem)
                self.problem = problem
            await asyncio.sleep(_RETRY_SECONDS)

    async def _session(self) -> None:
        """Two fences keep out a former owner, however long it was paused.

        Connecting with the partition's client id closes its connection, so it cannot publish what
        it has already worked out. Writing a snapshot stops it from working out any more.
        """
        vitals, broker = self._vitals, self._vitals.config.broker
        own = listener(broker, f"-{self._number}")
        async with connect(own, persistent=True, timeout=_CONNECT_SECONDS) as link:
            await provide_partition(self._client, self._number)
            ledger = Ledger(Journal(self._client, self._number), vitals.setup)
            await ledger.recover()
            await ledger.reconfigure(vitals.setup, vitals.config.service.idle_after)
            self._confirmed = self._replaced = self._rejected = 0
            self._saved_at = time.monotonic()
            self._backlog.expect()  # of devices that could not reach the servers either
            self._publish(link, list(ledger.unconfirmed))

            intake = self._intake = Intake(self._client, self._number, ledger.position)
            ledger.engine.outlet.observers = vitals.observers
            vitals.engines = [*vitals.engines, ledger.engine]
            self.is_serving, self.problem = True, None
            self._log.info("serving a partition")
            try:
                async with intake.opened():
                    while not self.is_stopping and broker == vitals.config.broker:
                        await self._turn(link, ledger, intake)
            finally:
                self.is_serving = False
                self._log.info("left a partition")
                vitals.engines = [each for each in vitals.engines if each is not ledger.engine]
            with suppress(TimeoutError):
                await asyncio.wait_for(link.flush(), _GOODBYE_SECONDS)
            self._note_answers(link, ledger)
            await ledger.snapshot(vitals.config.service.idle_after)

    async def _turn(self, link: Link, ledger: Ledger, intake: Intake) -> None:
        """The commit order. A crash between any two lines loses nothing and repeats no step."""
        vitals, started = self._vitals, time.monotonic()
        engine = ledger.engine
        arrivals = await intake.receive(
            max(engine.next_due - time.time(), self._backlog.seconds_left)
        )
        await link.receive(0)  # raises if the connection is lost
        self._note_answers(link, ledger)
        idle_after = vitals.config.service.idle_after
        if engine.setup is not vitals.setup:
            self._publish(link, await ledger.reconfigure(vitals.setup, idle_after))

        is_backlog = self._backlog.seconds_left > 0
        if calls := self._calls(arrivals, engine, timers=not is_backlog):
            self._publish(link, await ledger.commit(calls, intake.position))
            await self._client.publish_all(arrivals.echoes)
            if is_backlog and engine.is_behind:
                self._backlog.goes_on()
        await intake.acknowledge()
        await link.drain()
        # One call does only a part of what is due.
        while not (is_backlog or self.is_stopping) and engine.next_due <= engine.outlet.now:
            self._note_answers(link, ledger)
            rest = Call(engine.outlet.now, [], timers=True)
            self._publish(link, await ledger.commit([rest], intake.position))
            await link.drain()

        cost = ledger.replay_cost
        if cost.is_high or (cost.size and started > self._saved_at + idle_after):
            await ledger.snapshot(idle_after)
            self._saved_at = started
        received = sum([len(messages) for _, messages in arrivals.runs])
        vitals.received += received
        # One small batch does not end a busy spell: it is often the first of a crowd.
        self._usual_batch = max(received, self._usual_batch // 4)
        if received and arrivals.is_all:
            await _gather(self._usual_batch)

    def _calls(self, arrivals: Arrivals, engine: Engine, timers: bool) -> list[Call]:
        """Readings are taken at the log's times, so a failover moves none to another tick."""
        runs, before, calls = arrivals.runs, engine.outlet.now, []
        if timers and not runs and arrivals.is_all and time.time() >= engine.next_due:
            runs = [(time.time(), [])]
        if self._broadcasts:
            calls, self._broadcasts = [Call(before, self._broadcasts, timers=False)], []
        for now, messages in runs:
            before = now if now < before - _CLOCK_WAS_SET_BACK else max(now, before)
            calls.append(Call(before, messages, timers))
        return calls

    def _publish(self, link: Link, results: list[Outgoing]) -> None:
        if self._number == 0:  # the only one with streams that payloads name
            results = list(map(subjects.escaped, results))
        link.publish(results)
        self._vitals.published += len(results)

    def _note_answers(self, link: Link, ledger: Ledger) -> None:
        ledger.confirm(link.confirmed - self._confirmed)
        self._vitals.estimates_replaced += link.replaced - self._replaced
        self._vitals.refused_by_broker += link.rejected - self._rejected
        self._confirmed, self._replaced = link.confirmed, link.replaced
        self._rejected = link.rejected
