import asyncio
import gc
import socket

import pytest

from streamhmm.config.broker import BrokerConfig
from streamhmm.errors import InputError
from streamhmm.mqtt import LinkError, connect
from streamhmm.mqtt.embedded import embedded_broker
from streamhmm.protocol.messages import Outgoing
from tests.support.brokers import free_port
from tests.support.links import collect, numbered, payloads, send


def local(scheme="mqtt", **settings):
    return BrokerConfig(url=f"{scheme}://127.0.0.1:{free_port()}", embedded=True, **settings)


@pytest.mark.parametrize("scheme", ["mqtt", "ws"])
async def test_it_serves_what_the_daemon_needs_in_silence(scheme, capfd, caplog):
    config, will = local(scheme), Outgoing("status", b"offline", 1, True)
    async with embedded_broker(config), connect(config) as watcher:
        await send(config, [Outgoing("status", b"online", 1, True)])
        await watcher.subscribe(["status"])
        assert payloads(await collect(watcher, 1)) == [b"online"]
        with pytest.raises(KeyError):
            async with connect(config, will=will, persistent=True) as link:
                await link.subscribe(["s/+"])
                await send(config, numbered("s/1", 300))
                assert payloads(await collect(link, 300)) == payloads(numbered("s/1", 300))
                raise KeyError
        assert payloads(await collect(watcher, 1)) == [b"offline"]
        await send(config, numbered("s/2", 1))
        async with connect(config, persistent=True) as link:
            assert link.session_present
            assert (await collect(link, 1))[0].topic == "s/2"
    gc.collect()
    assert capfd.readouterr() == ("", "") and not caplog.records
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_auto_falls_back_on_amqtt():
    config = local()
    async with embedded_broker(config):
        will = Outgoing("status", b"offline", 1, True)
        async with connect(BrokerConfig(url=config.url), will=will, timeout=1) as link:
            assert link.protocol == "3.1.1"


async def test_a_password_is_required_once_set():
    config = local(username="ann", password="sécret")
    async with embedded_broker(config):
        await send(config, numbered("s", 1))
        for username, password in [(None, None), ("ann", "guess"), ("bob", "sécret")]:
            with pytest.raises(LinkError) as caught:
                await send(
                    BrokerConfig(
                        url=config.url, protocol="3.1.1", username=username, password=password
                    ),
                    [],
                )
            assert caught.value.refused


async def test_it_stops_with_clients_attached_and_frees_its_port():
    config = local()
    for _ in range(2):
        async with embedded_broker(config):
            idle = socket.create_connection((config.host, config.port))
            await send(config, numbered("s", 1))
        with idle:
            idle.settimeout(20)
            gc.collect()
            assert idle.recv(1) == b""


async def test_a_port_in_use_is_named():
    config = local()
    with (
        socket.create_server((config.host, config.port)),
        pytest.raises(InputError, match="in use"),
    ):
        async with embedded_broker(config):
            pass


@pytest.mark.parametrize("qos", [0, 1])
async def test_what_a_publisher_sent_just_before_hanging_up_is_passed_on(qos):
    config, burst = local("mqtt"), numbered("s/1", 500, qos)
    async with embedded_broker(config), connect(config) as link:
        await link.subscribe(["s/+"])
        await send(config, burst)
        assert payloads(await collect(link, 500)) == payloads(burst)
