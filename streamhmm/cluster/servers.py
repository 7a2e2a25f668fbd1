"""Connecting to the NATS servers, checking their mappings, and making what we keep on them."""

import asyncio
import ssl
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import nats.errors
import structlog
from nats.aio.msg import Msg
from nats.js.errors import APIError, NotFoundError

from streamhmm.cluster import journal, subjects
from streamhmm.cluster.client import FAILURES, REQUEST_SECONDS, NatsClient
from streamhmm.cluster.intake import consumer_name
from streamhmm.cluster.layout import Layout
from streamhmm.cluster.leases import BUCKET
from streamhmm.config.broker import BrokerConfig
from streamhmm.config.cluster import address_of
from streamhmm.errors import InputError
from streamhmm.mqtt.credentials import tls_context

log = structlog.get_logger()

_REPLICAS = 3
_MQTT_STREAMS = (subjects.LOG, "$MQTT_rmsgs", "$MQTT_sess", "$MQTT_qos2in", "$MQTT_out")
_OLDEST_SERVER = (2, 10)
_ACK_WAIT = 20 * 10**9  # nanoseconds
_REMEDY = "put the output of streamhmm cluster-config in its config, and reload it"


def listener(broker: BrokerConfig, suffix: str = "") -> BrokerConfig:
    """The servers' MQTT listener, which logs an error for each try at MQTT 5."""
    return broker.model_copy(update={"protocol": "3.1.1", "client_id": broker.client_id + suffix})


async def connect(url: str, broker: BrokerConfig) -> NatsClient:
    """One connection to one server. It is not renewed, since the next may have other mappings."""
    client, causes = NatsClient(), []

    async def note(error: Exception) -> None:
        causes.append(error)
        if "permissions violation" in str(error):
            log.error("NATS refused a subject", server=address_of(url), cause=str(error))

    parts = urlsplit(url)
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    # The MQTT listener is the same server's, so its authority and our certificate apply.
    is_tls = parts.scheme == "tls"
    tls = (tls_context(broker) or ssl.create_default_context()) if is_tls else None
    try:
        await client.connect(
            address_of(url),
            name="streamhmm",
            user=user if password else None,
            password=password or None,
            token=user if user and not password else None,
            error_cb=note,
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            ping_interval=2,
            max_outstanding_pings=3,
            tls=tls,
        )
    except FAILURES as error:
        cause = str(causes[-1] if causes else error) or "no answer"
        if "authorization violation" in cause.lower():
            raise InputError(f"{address_of(url)} refused the login in cluster.nats") from None
        raise nats.errors.Error(f"{address_of(url)}: {cause}") from None
    version = client.connected_server_version
    if (version.major, version.minor) < _OLDEST_SERVER:
        await client.close()
        raise InputError(
            f"the NATS server {address_of(url)} is version {version.major}.{version.minor};"
            " a cluster needs 2.10 or later"
        )
    return client


async def check_mappings(client: NatsClient, url: str, layout: Layout) -> None:
    # Unmapped, the question comes back as it is. Other workers ask at the same time.
    token, heard = client.new_inbox().encode(), asyncio.Queue[str]()

    async def hear(message: Msg) -> None:
        if message.data == token:
            heard.put_nowait(message.subject)

    subscriptions = [
        await client.subscribe(subject, cb=hear)
        for subject in (subjects.QUESTION, f"{subjects.ANSWER}.>")
    ]
    await client.publish(subjects.QUESTION, token)
    answer = await asyncio.wait_for(heard.get(), REQUEST_SECONDS)
    for subscription in subscriptions:
        await subscription.unsubscribe()
    partitions, _, digest = answer.removeprefix(f"{subjects.ANSWER}.").partition(".")
    if answer == subjects.QUESTION:
        fault = "has no mappings for streamhmm"
    elif partitions != str(layout.partitions):
        fault = f"has mappings for {partitions} partitions, not {layout.partitions}"
    elif digest != layout.digest:
        fault = "has mappings for other topics than this config's"
    else:
        return
    raise InputError(f"the NATS server {address_of(url)} {fault}; {_REMEDY}")


async def check_all_mappings(urls: list[str], broker: BrokerConfig, layout: Layout) -> None:
    """Each server maps what its own devices send. One that is down cannot be asked."""

    async def check(url: str) -> None:
        with suppress(*FAILURES):
            client = await connect(url, broker)
            try:
                await check_mappings(client, url, layout)
            finally:
                await client.close()

    await asyncio.gather(*map(check, urls))


def _replicas(client: NatsClient) -> int:
    """Not by how many servers are up, or an early start would leave a single copy for good."""
    return _REPLICAS if client.is_clustered else 1


async def provide(client: NatsClient, partitions: int) -> None:
    """Make whatever is missing. The servers must have had an MQTT client, which makes the log."""
    try:
        await _provide(client, partitions)
    except APIError as error:
        advice = "; a cluster needs three servers up at its first start" * client.is_clustered
        raise nats.errors.Error(f"JetStream: {error.description}{advice}") from None


async def _provide(client: NatsClient, partitions: int) -> None:
    replicas = _replicas(client)
    for name in _MQTT_STREAMS:
        try:
            config = (await client.ask(f"STREAM.INFO.{name}"))["config"]
        except NotFoundError:
            raise InputError(
                "broker.url is not the MQTT listener of the servers in cluster.nats,"
                " or its login is for another account"
            ) from None
        # A server gives these one replica for each route in its config, which is often too few.
        if config["num_replicas"] < replicas:
            await client.ask(f"STREAM.UPDATE.{name}", **config | {"num_replicas": replicas})
            log.info("gave an MQTT stream more replicas", stream=name, replicas=replicas)

    await _provide_stream(client, f"KV_{BUCKET}", f"$KV.{BUCKET}.>", max_msgs_per_subject=1)
    for first in range(0, partitions, 16):
        numbers = range(first, min(first + 16, partitions))
        await asyncio.gather(*(provide_partition(client, each) for each in numbers))


async def provide_partition(client: NatsClient, partition: int) -> None:
    names = journal.stream_name(partition), journal.stream_subject(partition)
    await _provide_stream(client, *names)
    name = consumer_name(partition)
    config = {
        "durable_name": name,
        "filter_subject": subjects.log_filter(partition),
        "ack_policy": "explicit",  # with replicas, an "all" may free only its last message
        "ack_wait": _ACK_WAIT,
        "max_ack_pending": -1,
    }
    try:
        await client.ask(f"CONSUMER.INFO.{subjects.LOG}.{name}")
    except NotFoundError:
        await client.ask(
            f"CONSUMER.DURABLE.CREATE.{subjects.LOG}.{name}",
            stream_name=subjects.LOG,
            config=config,
        )


async def _provide_stream(client: NatsClient, name: str, subject: str, **more: Any) -> None:
    try:
        await client.ask(f"STREAM.INFO.{name}")
    except NotFoundError:
        config = {"name": name, "subjects": [subject], "storage": "file"}
        await client.ask(f"STREAM.CREATE.{name}", **config, num_replicas=_replicas(client), **more)
