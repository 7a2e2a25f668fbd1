"""A worker's loop: connect, keep a fair share of the partitions, and speak for the cluster."""

import asyncio
import random
from contextlib import AsyncExitStack, suppress
from itertools import cycle

import nats.errors
import structlog
from nats.aio.msg import Msg

from streamhmm.cluster import servers
from streamhmm.cluster.client import FAILURES, NatsClient
from streamhmm.cluster.layout import Layout
from streamhmm.cluster.leases import BEAT_SECONDS, Leases
from streamhmm.cluster.partition import Partition
from streamhmm.cluster.status import StatusTopic
from streamhmm.cluster.subjects import subject_of, topic_of
from streamhmm.config.cluster import address_of
from streamhmm.errors import InputError
from streamhmm.files.config import Loaded
from streamhmm.mqtt import Link, LinkError, connect
from streamhmm.protocol.messages import Incoming
from streamhmm.runner.service_state import ServiceState

log = structlog.get_logger()

_RETRY_SECONDS = 1.0
_STOP_SECONDS = 8.0


class Worker:
    def __init__(self, service: ServiceState) -> None:
        assert service.config.cluster is not None
        self._service, self._urls = service, service.config.cluster.nats
        self._layout = Layout(service.config, service.setup)
        self._leases = Leases()
        self._partitions: dict[int, tuple[Partition, asyncio.Task[None]]] = {}
        self._reloaded: Loaded | None = None
        self._link: Link | None = None
        self._stop_deadline: asyncio.Timeout | None = None
        self._is_stopping = False

    def stop(self) -> None:
        if self._stop_deadline is not None and not self._is_stopping:
            grace = _STOP_SECONDS if self._link else 0
            self._stop_deadline.reschedule(asyncio.get_running_loop().time() + grace)
        self._is_stopping = True
        if self._link is not None:
            self._link.wake()

    def reload(self, loaded: Loaded) -> None:
        self._reloaded = loaded

    async def run(self) -> None:
        for name, reason in self._layout.whole.items():
            log.info("one worker serves all of a decoder's streams", decoder=name, reason=reason)
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as self._stop_deadline:
                await self._stay_connected()
        self._stop_deadline = None

    async def _stay_connected(self) -> None:
        service, reported = self._service, None
        for url in cycle(random.sample(self._urls, len(self._urls))):
            if self._is_stopping:
                return
            try:
                await self._session(url)
                continue
            except (InputError, LinkError, *FAILURES) as error:
                is_mistake = isinstance(error, InputError) or getattr(error, "refused", False)
                problem = str(error) or "NATS did not answer"
                if isinstance(error, LinkError):
                    problem = f"{service.config.broker.address}: {problem}"
                if is_mistake and not service.health.connections:
                    raise InputError(problem) from None
            service.health.broker_problem = problem
            if reported != (problem, service.health.connections):
                reported = problem, service.health.connections
                (log.error if is_mistake else log.warning)(
                    "no connection to the cluster", cause=problem
                )
            await asyncio.sleep(_RETRY_SECONDS * random.uniform(0.3, 1))

    async def _session(self, url: str) -> None:
        """One connection of each kind, until we stop or a reload changes how to connect."""
        service, broker, settings = self._service, self._service.config.broker, self._settings()
        async with AsyncExitStack() as stack:
            client = await servers.connect(url, broker)
            stack.push_async_callback(client.close)
            await servers.check_mappings(client, url, self._layout)
            if not service.health.connections:
                await servers.check_all_mappings(self._urls, broker, self._layout)
            # This makes the servers create the log. Losing it ends the session, and so our leases.
            link = await stack.enter_async_context(connect(servers.listener(broker)))
            await servers.provide(client, self._layout.partitions)
            await self._leases.check(client, self._layout)
            status = StatusTopic(servers.listener(broker), service.setup.topics.status)
            await stack.enter_async_context(status.kept(client))
            if discovery := service.setup.discovery:
                await client.subscribe(subject_of(discovery.birth), cb=self._on_birth)

            stack.push_async_callback(self._abandon_partitions)
            stack.callback(setattr, self, "_link", None)
            self._link = link
            while not self._is_stopping and settings == self._settings():
                await self._beat(client, url, status)
                await link.receive(BEAT_SECONDS)
                await self._take_reload(client)

            service.health.broker_problem = "disconnecting"
            for partition, _ in self._partitions.values():
                partition.stop()
            await asyncio.gather(*(task for _, task in self._partitions.values()))
            status.is_online = False
            await self._leases.leave(client, self._layout)
            has_moved = status.topic != service.setup.topics.status
            if has_moved or not await self._leases.has_successor(client, self._layout):
                link.publish([status.offline])
                await link.flush()

    def _settings(self) -> object:
        return (
            self._service.config.broker,
            self._service.setup.topics,
            self._service.setup.discovery,
        )

    async def _on_birth(self, message: Msg) -> None:
        for partition, _ in self._partitions.values():
            partition.broadcast(Incoming(topic_of(message.subject), message.data))

    async def _beat(self, client: NatsClient, url: str, status: StatusTopic) -> None:
        service = self._service
        for number, (_, task) in list(self._partitions.items()):
            if task.done():
                del self._partitions[number]
                if not task.cancelled():
                    task.result()
        try:
            share = await self._leases.renew(
                client, self._layout, self._partitions, status.has_will
            )
        except FAILURES as error:
            if not client.is_connected:
                raise nats.errors.Error(f"{address_of(url)}: the connection was lost") from None
            service.health.broker_problem = f"cannot renew our leases: {error}"
            return
        self._follow(client, share)
        status.follow(self._leases.workers, self._leases.name)

        partitions = [partition for partition, _ in self._partitions.values()]
        if not status.is_online:
            if not all(partition.is_serving or partition.is_stopping for partition in partitions):
                return
            service.health.broker_problem = None
            service.health.connections += 1
            await status.say_online()
            log.info("ready", worker=self._leases.name, server=address_of(url), partitions=share)
        service.health.broker_problem = next(
            filter(None, (each.problem for each in partitions)), None
        )

    def _follow(self, client: NatsClient, share: list[int]) -> None:
        for number, (partition, task) in self._partitions.items():
            if number not in self._leases.held:
                log.warning("lost a partition's lease", partition=number)
                task.cancel()
            elif number not in share and not partition.is_stopping:
                partition.stop()
        for number in share:
            if number not in self._partitions:
                partition = Partition(number, client, self._service, lambda: self._leases.is_fresh)
                self._partitions[number] = partition, asyncio.create_task(partition.run())

    async def _abandon_partitions(self) -> None:
        tasks, self._partitions = [task for _, task in self._partitions.values()], {}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _take_reload(self, client: NatsClient) -> None:
        if (loaded := self._reloaded) is None:
            return
        self._reloaded = None
        try:
            layout = Layout(*loaded)
            await self._leases.check(client, layout)
            if layout.digest != self._layout.digest:
                await servers.check_all_mappings(self._urls, loaded.config.broker, layout)
        except (InputError, *FAILURES) as error:
            self._service.health.reload_problem = str(error)
            log.error(
                "the reload failed, so the old config and models keep running", cause=str(error)
            )
            return
        self._layout = layout
        self._service.config, self._service.setup = loaded
        for partition, _ in self._partitions.values():
            partition.wake()
        log.info("reloaded", decoders=list(loaded.setup.decoders))
