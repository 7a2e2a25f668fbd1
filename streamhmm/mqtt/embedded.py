"""A broker inside our own process, for a first try. It keeps nothing across a restart."""

import asyncio
import hmac
import logging
import os
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from amqtt.broker import Broker
from amqtt.errors import BrokerError
from amqtt.plugins.base import BaseAuthPlugin

from streamhmm.config.broker import BrokerConfig
from streamhmm.errors import InputError
from streamhmm.mqtt.credentials import read_password

_SHUTDOWN_TIMEOUT = 0.5
_DRAIN_POLL = 0.005


class Login(BaseAuthPlugin):  # type: ignore[misc]
    """Admits the configured user, or anyone if there is no password."""

    @dataclass
    class LoginSettings:
        username: str = ""
        password: str = field(default="", repr=False)

    Config = LoginSettings  # the name that amqtt looks for

    async def authenticate(self, *, session: Any) -> bool:
        wanted = self.config
        matches = hmac.compare_digest((session.password or "").encode(), wanted.password.encode())
        return not wanted.password or (matches and session.username == wanted.username)


class _Broker(Broker):  # type: ignore[misc]
    async def _publish_retained_messages_for_subscription(
        self, subscription: tuple[str, int], session: Any
    ) -> None:
        # amqtt would greet each client with what is retained under everyone's subscriptions.
        if any(owner is session for owner, _ in self.subscriptions.get(subscription[0], ())):
            await super()._publish_retained_messages_for_subscription(subscription, session)

    async def _client_message_loop(self, session: Any, handler: Any) -> None:
        # amqtt would drop what a client has sent, even if confirmed, as soon as it hangs up.
        hang_up = handler.wait_disconnect

        async def hang_up_once_passed_on() -> Any:
            goodbye = await hang_up()
            while not session.delivered_message_queue.empty():
                await asyncio.sleep(_DRAIN_POLL)
            return goodbye

        handler.wait_disconnect = hang_up_once_passed_on
        await super()._client_message_loop(session, handler)


@asynccontextmanager
async def embedded_broker(config: BrokerConfig) -> AsyncIterator[None]:
    """Serve the config's address. Without a password, that must be a loopback address."""
    password = read_password(config)
    if not password and not config.loopback:
        raise InputError(f"broker: serving {config.address} needs a username and a password")
    listener = {"type": "ws" if config.websocket_path else "tcp", "bind": config.host_and_port}
    login = {"username": config.username or "", "password": password or ""}
    settings = {"listeners": {"default": listener}, "plugins": {f"{__name__}.Login": login}}
    for library in ("amqtt", "transitions", "websockets"):
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)

    # On a loop of its own, the broker answers while we compute, and leaves us no tasks to end.
    started: Future[None] = Future()
    stop: Future[None] = Future()
    started.set_running_or_notify_cancel()
    serving = asyncio.ensure_future(
        asyncio.to_thread(lambda: asyncio.run(_serve(settings, started, stop)))
    )
    try:
        try:
            await asyncio.wrap_future(started)
        except BrokerError as error:
            number = getattr(error.__cause__, "errno", None) or 0
            cause = os.strerror(number) if number > 0 else error.__cause__
            raise InputError(
                f"broker.url: cannot serve {config.address}: {cause}; "
                "choose another address, or set embedded = false to use a broker that is there"
            ) from None
        yield
    finally:
        stop.set_result(None)
        await serving


async def _serve(settings: dict[str, Any], started: Future[None], stop: Future[None]) -> None:
    # amqtt lets every client that hangs up end a task with an exception.
    asyncio.get_running_loop().set_exception_handler(lambda *_: None)
    try:
        broker = _Broker(settings)
        await broker.start()
    except Exception as error:
        started.set_exception(error)
        return
    started.set_result(None)
    await asyncio.wrap_future(stop)
    with suppress(TimeoutError):
        await asyncio.wait_for(broker.shutdown(), _SHUTDOWN_TIMEOUT)
