"""The loop of one partition, for as long as this worker holds its lease."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec
import structlog

from streamhmm.cluster import subjects
from streamhmm.cluster.client import FAILURES, NatsClient
from streamhmm.cluster.intake import Arrivals, Intake, Position
from streamhmm.cluster.journal import PartitionJournal
from streamhmm.cluster.servers import listener, provide_partition
from streamhmm.engine.engine import Engine
from streamhmm.errors import InputError
from streamhmm.ingest.present import CLOCK_WAS_SET_BACK, Turn
from streamhmm.mqtt import Link, LinkError, connect
from streamhmm.protocol.messages import Incoming, Outgoing
from streamhmm.runner.journal import Entry
from streamhmm.runner.runner import Runner, Transport
from streamhmm.runner.service_state import ServiceState

log = structlog.get_logger()

_RETRY_SECONDS = 0.5
_CONNECT_SECONDS = 5.0
_GOODBYE_SECONDS = 3.0
_SETTLING_SECONDS = 1.0

# A turn costs as much as some fifty messages, so a busy partition lets them gather: for so many
# seconds after a batch of at least this size. Each divides the longest, so partitions wake together
# and share their reads and writes.
_GATHERING = ((400, 0.06), (24, 0.48), (5, 0.24), (2, 0.06))


async def _gather(batch: int) -> None:
    if seconds := next((seconds for least, seconds in _GATHERING if batch >= least), None):
        await asyncio.sleep(-time.monotonic() % seconds)


class LogTransport(Transport):
    """The intake leaves out repeats by itself. An entry's note is how far it had read."""

    def __init__(self, partition: int) -> None:
        self._partition, self.position = partition, Position()
        self.intake: Intake

    def sift(self, entry: Entry) -> list[Turn]:
        self.position = Position(*entry.note)
        return entry.turns

    async def acknowledge(self, link: Link, entry: Entry) -> None:
        await self.intake.acknowledge()

    def dump(self) -> bytes:
        return msgspec.msgpack.encode(self.position)

    def load(self, dumped: bytes) -> None:
        self.position = msgspec.msgpack.decode(dumped, type=Position)

    def outgoing(self, results: list[Outgoing]) -> list[Outgoing]:
        # Only partition 0 has streams that payloads name.
        return results if self._partition else list(map(subjects.escaped, results))


class Partition:
    def __init__(
        self, number: int, client: NatsClient, service: ServiceState, is_leased: Callable[[], bool]
    ) -> None:
        self._number, self._client, self._service = number, client, service
        self._is_leased = is_leased
        self._log = log.bind(partition=number)
        self._intake: Intake | None = None
        self._broadcasts: list[Incoming] = []
        self._began, self._usual_batch = 0.0, 0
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
                if isinstance(error, InputError) and not self._service.health.connections:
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
        service, broker = self._service, self._service.config.broker
        own = listener(broker, f"-{self._number}")
        async with connect(own, persistent=True, timeout=_CONNECT_SECONDS) as link:
            await provide_partition(self._client, self._number)
            transport = LogTransport(self._number)
            runner = Runner(transport, PartitionJournal(self._client, self._number), service)
            await runner.recover()
            await runner.checkpoint(time.time() - service.config.service.idle_after)
            runner.attach(link)

            intake = self._intake = transport.intake = Intake(
                self._client, self._number, transport.position
            )
            service.engines = [*service.engines, runner.engine]
            self.is_serving, self.problem, self._began = True, None, time.monotonic()
            self._log.info("serving a partition")
            try:
                async with intake.opened():
                    while not self.is_stopping and broker == service.config.broker:
                        await self._turn(link, runner, intake)
            finally:
                self.is_serving = False
                self._log.info("left a partition")
                service.engines = [each for each in service.engines if each is not runner.engine]
            with suppress(TimeoutError):
                await asyncio.wait_for(link.flush(), _GOODBYE_SECONDS)
            runner.detach()
            await runner.checkpoint()

    async def _turn(self, link: Link, runner: Runner, intake: Intake) -> None:
        engine = runner.engine
        arrivals = await intake.receive(engine.next_due - time.time())
        await link.receive(0)  # raises if the connection is lost
        if engine.setup is not self._service.setup:
            await runner.reconfigure()
        if turns := self._turns(arrivals, engine):
            await runner.take(Entry(turns, intake.position))
            await self._client.publish_all(arrivals.echoes)
        else:
            await intake.acknowledge()  # repeats
        # One turn does only a part of what is due.
        while not self.is_stopping and engine.next_due <= engine.present.now:
            await runner.take(Entry([Turn(engine.present.now)], intake.position))
        await runner.tidy()

        received = sum([len(messages) for _, messages in arrivals.runs])
        self._service.health.received += received
        # One small batch does not end a busy spell: it is often the first of a crowd.
        self._usual_batch = max(received, self._usual_batch // 4)
        if received and arrivals.is_all:
            await _gather(self._usual_batch)

    def _turns(self, arrivals: Arrivals, engine: Engine) -> list[Turn]:
        """Readings are taken at the log's times, so a failover moves none to another tick."""
        runs, before, turns = arrivals.runs, engine.present.now, []
        if not runs and arrivals.is_all and time.time() >= engine.next_due:
            runs = [(time.time(), [])]
        if self._broadcasts:
            turns, self._broadcasts = [Turn(before, self._broadcasts, timers=False)], []
        # Devices may not have reached the servers either, and have a backlog of their own.
        is_new = time.monotonic() < self._began + _SETTLING_SECONDS
        for now, messages in runs:
            before = now if now < before - CLOCK_WAS_SET_BACK else max(now, before)
            turns.append(Turn(before, messages, expect_old=is_new))
        return turns
