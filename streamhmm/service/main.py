"""The whole service: its loop, and the tasks, servers and signals around it."""

import asyncio
import gc
import signal
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import structlog

from streamhmm import logs
from streamhmm.config.service import Config
from streamhmm.config.setup import Setup
from streamhmm.errors import InputError
from streamhmm.files.config import Loaded, load
from streamhmm.kernels.compiler import on_first_compile
from streamhmm.model.decoder import Decoder
from streamhmm.mqtt import check_credentials
from streamhmm.runner.service_state import ServiceState
from streamhmm.schema import located
from streamhmm.service import systemd
from streamhmm.service.daemon import Daemon

log = structlog.get_logger()

_SILENCE_SECONDS = 120
_RESTART_ONLY = ("state_dir", "http", "http_token", "http_hosts")


class Loop(Protocol):
    async def run(self) -> None: ...

    def stop(self) -> None: ...

    def reload(self, loaded: Loaded) -> None: ...


async def serve(path: Path) -> None:
    """Run until SIGTERM or SIGINT. SIGHUP reads the config and its models again."""
    hung_up, learning, events = asyncio.Event(), asyncio.Event(), asyncio.get_running_loop()
    # Not the loop's own kind of handler, which cannot be removed without SIGHUP turning fatal.
    signal.signal(signal.SIGHUP, lambda *_: events.call_soon_threadsafe(hung_up.set))
    config, setup = load(path)
    check_credentials(config.broker)
    logs.configure(config.service.log_level)
    service = ServiceState(config, setup, observers=[logs.TroubleLog()])
    with located(path):
        loop = _worker(service) if config.cluster else Daemon(service)

    if _learns(config):
        learning.set()
    on_first_compile(
        lambda: log.info("compiling kernels for this model size, and caching them if we can")
    )
    warm_up(setup)
    for number in (signal.SIGTERM, signal.SIGINT):
        events.add_signal_handler(number, loop.stop)

    async with AsyncExitStack() as stack:
        stack.callback(signal.signal, signal.SIGHUP, signal.SIG_IGN)
        if config.service.http:
            from streamhmm.web.server import http_server

            await stack.enter_async_context(http_server(service))
        if config.broker.embedded:
            from streamhmm.mqtt.embedded import embedded_broker

            await stack.enter_async_context(embedded_broker(config.broker))
        for job in (
            systemd.report(service.health),
            _reload(path, service, loop, hung_up, learning),
            _learn(service, learning),
            _notice_silence(service),
        ):
            stack.callback(_in_background(job).cancel)
        # What exists by now lives for good, and need not be searched for cycles again.
        gc.freeze()
        await loop.run()
        systemd.notify("STOPPING=1")
    log.info("stopped")


def _worker(service: ServiceState) -> Loop:
    if find_spec("nats") is None:
        raise InputError("[cluster] needs nats-py; run: pip install 'streamhmm[cluster]'")
    from streamhmm.cluster.worker import Worker

    return Worker(service)


def _in_background(job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    def report(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and task.exception():
            log.error("a background task failed", exc_info=task.exception())

    task = asyncio.create_task(job)
    task.add_done_callback(report)
    return task


def warm_up(setup: Setup) -> None:
    """Load or compile the kernels now, so that no reading waits for them."""
    for decoder in setup.decoders.values():
        stream = Decoder(decoder.model, smoothing_lag=decoder.settings.smoothing_lag and 1)
        stream.update_many({name: [None] * 2 for name in decoder.model.inputs}, np.arange(2))
        if decoder.settings.tick:
            (bank := decoder.model.bank(1)).age(bank.open(), 1)


def _learns(config: Config) -> bool:
    return any(decoder.learn for decoder in config.decoders.values())


async def _learn(service: ServiceState, learning: asyncio.Event) -> None:
    """Nothing is imported or observed until a decoder asks for it."""
    await learning.wait()
    from streamhmm.service.background_learning import BackgroundLearner

    await BackgroundLearner(service).run()


async def _reload(
    path: Path, service: ServiceState, loop: Loop, hung_up: asyncio.Event, learning: asyncio.Event
) -> None:
    while await hung_up.wait():
        hung_up.clear()
        try:
            loaded = await asyncio.to_thread(load, path)
            check_credentials(loaded.config.broker)
            await asyncio.to_thread(warm_up, loaded.setup)
        except Exception as error:  # of any kind, or no later SIGHUP would be heard
            service.health.reload_problem = str(error)
            log.error(
                "the reload failed, so the old config and models keep running", cause=str(error)
            )
            continue
        new = _as_far_as_possible(service.config, loaded.config)
        service.health.reload_problem = None
        logs.configure(new.service.log_level)
        if _learns(new):
            learning.set()
        loop.reload(Loaded(new, loaded.setup))


def _as_far_as_possible(old: Config, new: Config) -> Config:
    """The new config, with the old value of each setting that only a restart can change."""
    kept = {key: getattr(old.service, key) for key in _RESTART_ONLY}
    tables: dict[str, object] = {"cluster": old.cluster}
    if old.broker.embedded or new.broker.embedded:
        tables["broker"] = old.broker
    waiting = [key for key, value in kept.items() if getattr(new.service, key) != value]
    waiting += [key for key, value in tables.items() if getattr(new, key) != value]
    if waiting:
        log.warning("these settings change only at a restart", settings=waiting)
    return new.model_copy(update={**tables, "service": new.service.model_copy(update=kept)})


async def _notice_silence(service: ServiceState) -> None:
    # Mosquitto grants a subscription that its ACL forbids, and then delivers nothing.
    await asyncio.sleep(_SILENCE_SECONDS)
    if service.health.is_ready and not service.health.received:
        log.warning(
            "nothing has arrived yet; check the topics, and that the broker's ACL allows them",
            topics=service.setup.routes.subscriptions(),
        )
