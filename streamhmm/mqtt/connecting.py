"""From a `[broker]` table to an open Link."""

import asyncio
import math
import secrets
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from typing import Any, TypeVar

import aiomqtt
import structlog
from msgspec.structs import replace
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from streamhmm.config.broker import BrokerConfig
from streamhmm.mqtt.credentials import read_password, tls_context
from streamhmm.mqtt.errors import LinkError, from_socket_error
from streamhmm.mqtt.inbox import RECEIVE_MAXIMUM
from streamhmm.mqtt.internals import MqttClient
from streamhmm.mqtt.link import Link
from streamhmm.mqtt.refusals import Refusals
from streamhmm.protocol.messages import Outgoing

_NEVER_EXPIRES = 0xFFFFFFFF
_FALLBACK_SECONDS = 3.0  # amqtt meets MQTT 5 with silence.
_TEMPORARY_REFUSALS = (
    "Server unavailable",
    "Server busy",
    "Connection rate exceeded",
    "Quota exceeded",
)
_LOGIN_REFUSALS = ("Not authorized", "Bad user name or password")

T = TypeVar("T")

log = structlog.get_logger()


class _Declined(LinkError):
    """The broker answered CONNECT with this reason, or with None by silence or by hanging up."""

    def __init__(self, reason: str | None, cause: str, *, refused: bool = False) -> None:
        super().__init__(cause, refused=refused)
        self.reason = reason


@asynccontextmanager
async def connect(
    config: BrokerConfig,
    *,
    will: Outgoing | None = None,
    persistent: bool = False,
    timeout: float = 10.0,
    refusals: Refusals | None = None,
) -> AsyncIterator[Link]:
    """Connect, or raise LinkError; a password or TLS file that cannot be used is an InputError.

    A persistent session has the configured client id and never expires. Any other is clean and
    has an id of its own. Leaving by an exception lets the broker publish the will. A caller that
    sends unconfirmed messages again gives the same `refusals` each time.
    """
    refusals = refusals or Refusals()
    protocol = "3.1.1" if config.embedded or config.protocol == "3.1.1" else "5"
    async with AsyncExitStack() as stack:
        while True:
            client = _client(config, protocol, will, persistent, timeout)
            may_fall_back = protocol == "5" and config.protocol == "auto"
            connack_timeout = min(timeout, _FALLBACK_SECONDS) if may_fall_back else timeout
            try:
                opening = _opened(client, protocol, config.keepalive, connack_timeout, refusals)
                link = await stack.enter_async_context(opening)
                break
            except _Declined as declined:
                if may_fall_back and declined.reason in (None, "Unsupported protocol version"):
                    protocol = "3.1.1"
                elif declined.reason == "Retain not supported" and will and will.retain:
                    will = replace(will, retain=False)
                elif declined.reason == "QoS not supported" and will and will.qos:
                    will = replace(will, qos=0)
                else:
                    raise
        if persistent and link.session_seconds not in (None, _NEVER_EXPIRES):
            log.warning(
                "the broker limits our session's life, so a longer absence loses its readings",
                seconds=link.session_seconds,
            )
        yield link
        await link.disconnect()


@asynccontextmanager
async def _opened(
    client: MqttClient, protocol: str, keepalive: float, connack_timeout: float, refusals: Refusals
) -> AsyncIterator[Link]:
    try:
        async with asyncio.timeout(client.timeout):
            stream, tcp, connect_packet = await _in_thread(client.dial, client.release)
    except OSError as error:
        refusals.unreachable()
        raise from_socket_error(error) from None
    with ExitStack() as stack:
        stack.callback(client.release)
        link = Link(client, protocol, stream, tcp, refusals)
        stack.callback(link.close)
        try:
            connack = await link.open(connect_packet, keepalive, connack_timeout)
        except LinkError as error:
            raise error if error.refused else _Declined(None, str(error)) from None
        if connack.reason.is_failure:
            reason = str(connack.reason)
            advice = "; check username and password" if reason in _LOGIN_REFUSALS else ""
            cause = f"the broker refused the connection: {reason}{advice}"
            raise _Declined(reason, cause, refused=reason not in _TEMPORARY_REFUSALS)
        yield link


def _client(
    config: BrokerConfig, protocol: str, will: Outgoing | None, persistent: bool, timeout: float
) -> MqttClient:
    session: dict[str, Any]
    if protocol == "5":
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.ReceiveMaximum = RECEIVE_MAXIMUM
        if persistent:
            properties.SessionExpiryInterval = _NEVER_EXPIRES
        session = {"clean_start": not persistent, "properties": properties}
    else:
        session = {"clean_session": not persistent}
    return MqttClient(
        config.host,
        config.port,
        identifier=config.client_id + ("" if persistent else f"-{secrets.token_hex(6)}"),
        protocol=aiomqtt.ProtocolVersion.V5 if protocol == "5" else aiomqtt.ProtocolVersion.V311,
        username=config.username or None,
        password=read_password(config),
        tls_context=tls_context(config),
        transport="websockets" if config.websocket_path else "tcp",
        websocket_path=config.websocket_path,
        will=aiomqtt.Will(will.topic, will.payload, will.qos, will.retain) if will else None,
        keepalive=math.ceil(config.keepalive),
        timeout=timeout,
        **session,
    )


async def _in_thread(work: Callable[[], T], undo: Callable[[], None]) -> T:
    """Unlike `asyncio.to_thread`, this does not hold up the process's exit once cancelled."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="mqtt-dial", daemon=True).start()
    try:
        return await asyncio.wrap_future(outcome)
    except BaseException:
        outcome.add_done_callback(lambda _: undo())
        raise
