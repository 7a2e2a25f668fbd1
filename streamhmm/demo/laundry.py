"""The demo's broker, daemon and page, and the machines that publish to them."""

import asyncio
import socket
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import msgspec

from streamhmm.config.service import Config
from streamhmm.config.setup import Setup
from streamhmm.demo.machine import Machine
from streamhmm.model.model import Model
from streamhmm.mqtt import Link, connect
from streamhmm.mqtt.embedded import embedded_broker
from streamhmm.protocol.messages import Outgoing
from streamhmm.runner.service_state import ServiceState
from streamhmm.service.daemon import Daemon
from streamhmm.service.main import warm_up
from streamhmm.web.server import http_server

MINUTES_A_SECOND = 8

_MODEL = Path(__file__).with_name("washer.toml")  # a link to the shipped model; a wheel has a copy
_DECODER = "washer"
_FIRST_WAITS = {"kitchen": 4, "cellar": 16, "garage": 30}
_PATIENCE = 10.0


class Laundry:
    """Making one loads the kernels, which may mean compiling them."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="streamhmm-demo-")
        with _free_port() as broker, _free_port() as page:
            config = self._config(broker.getsockname()[1], page.getsockname()[1])
        self._service = ServiceState(config, Setup.of(config, {_DECODER: Model.load(_MODEL)}))
        warm_up(self._service.setup)
        self.broker, self.page = config.broker.address, f"http://{config.service.http}/"
        self.machines = {
            name: Machine(name, seed, wait)
            for seed, (name, wait) in enumerate(_FIRST_WAITS.items())
        }

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Link]:
        """Everything runs inside. On leaving, the machines have their whole paths."""
        service, topics, daemon = self._service, self._service.setup.topics, Daemon(self._service)
        async with AsyncExitStack() as stack:
            stack.enter_context(self._folder)
            await stack.enter_async_context(embedded_broker(service.config.broker))
            await stack.enter_async_context(http_server(service))
            running = asyncio.create_task(daemon.run())
            stack.push_async_callback(asyncio.wait_for, running, _PATIENCE)
            stack.callback(daemon.stop)
            link = await stack.enter_async_context(connect(service.config.broker))
            await link.subscribe([topics.status, topics.of(_DECODER, "+", "+")])
            await self._listen(link, _PATIENCE, lambda: service.health.is_ready)
            yield link
            started = [machine for machine in self.machines.values() if machine.minutes]
            link.publish(
                [Outgoing(topics.of(_DECODER, m.name, "command"), b"end", 1) for m in started]
            )
            await self._listen(link, _PATIENCE, lambda: all(m.is_ended for m in started))

    async def wash(self, link: Link, on_minute: Callable[[], None]) -> None:
        """For ever. Each message is a batch: a minute of one machine's readings."""
        while True:
            due = time.monotonic() + 1 / MINUTES_A_SECOND
            for name, machine in self.machines.items():
                payload = msgspec.json.encode(machine.next_minute())
                link.publish([Outgoing(f"laundry/{name}/power", payload, qos=1)])
            await self._listen(link, _PATIENCE, self._is_caught_up)
            on_minute()
            await self._listen(link, due - time.monotonic(), lambda: False)

    def _is_caught_up(self) -> bool:
        return all(
            max(m.path.end, m.provisional.end) >= m.truth.end for m in self.machines.values()
        )

    async def _listen(self, link: Link, seconds: float, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + seconds
        while not done() and (left := deadline - time.monotonic()) > 0:
            batch = await link.receive(left)
            link.acknowledge(batch)
            for message in batch:
                parts = self._service.setup.topics.split(message.topic)
                if parts and parts[1] in self.machines:
                    self.machines[parts[1]].hear(parts[2], message.payload)

    def _config(self, broker_port: int, page_port: int) -> Config:
        decoder = {
            "model": _MODEL,
            "traceback_every": 1,
            "inputs": {"power": {"topic": "laundry/{stream}/power"}},
        }
        return Config.model_validate(
            {
                "broker": {"url": f"mqtt://127.0.0.1:{broker_port}", "embedded": True},
                "service": {"state_dir": self._folder.name, "http": f"127.0.0.1:{page_port}"},
                "decoders": {_DECODER: decoder},
            }
        )


def _free_port() -> socket.socket:
    return socket.create_server(("127.0.0.1", 0))
