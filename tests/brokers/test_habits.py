"""What single brokers do in their own way."""

import asyncio
import signal
from contextlib import suppress

import pytest
from structlog.testing import capture_logs

from streamhmm.config.broker import BrokerConfig
from streamhmm.mqtt import LinkError, Refusals, connect
from streamhmm.protocol.messages import Outgoing
from tests.support.brokers import Mosquitto
from tests.support.daemons import eventually, wait_for
from tests.support.engines import joined_path
from tests.support.forks import Daemon
from tests.support.links import collect, numbered, payloads, send
from tests.support.nats import Nats
from tests.support.sessions import Session


def only(*names):
    return pytest.mark.parametrize("broker", names, indirect=True)


def readings(*values, topic="s/1"):
    return [Outgoing(topic, b"%d" % value, 1) for value in values]


@only("rabbitmq")
@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
async def test_equal_readings_in_flight_under_old_ids_are_new(config, protocol):
    session = Session(config.model_copy(update={"protocol": protocol}))
    async with session.connected() as link:
        await send(config, readings(*[0] * 20))
        await session.take_until(20)
        await session.settle()
        await send(config, readings(*[0] * 10))
        await collect(link, 10, acknowledge=False)
    async with session.connected():
        await session.take_until(30)
    assert [(each.packet_id, each.duplicate) for each in session.kept[20:]] == [
        (number, True) for number in range(1, 11)
    ]
    assert not any(each.late for each in session.kept)


@only("rabbitmq", "mosquitto")
async def test_a_cap_on_the_sessions_life_is_logged(config, request):
    with capture_logs() as logs:
        async with connect(config), connect(config, persistent=True):
            pass
    assert [each["seconds"] for each in logs] == [86400] * ("rabbitmq" in request.node.name)


@only("nats")
@pytest.mark.parametrize("connections", [1, 2])
async def test_what_nats_sends_after_newer_readings_is_late(config, connections):
    session = Session(config)
    async with session.connected() as link:
        await send(config, readings(*range(10)))
        await session.take_until(10)
        await send(config, readings(10, 11))
        await session.take_until(12, acknowledge=False)
        await send(config, readings(12) + readings(13, topic="s/2"))
        await collect(link, 2, acknowledge=False)
    async with session.connected():
        await send(config, readings(14))
        await session.take_until(13 if connections == 2 else 15)
        await session.settle()
    if connections == 2:
        await asyncio.sleep(2)
        async with session.connected():
            await session.take_until(15)
    order = [int(each.payload) for each in session.kept]
    assert sorted(order) == list(range(15))
    # Nothing newer came on the second topic. On a very busy machine, 12 can come in its turn.
    late = [int(each.payload) for each in session.kept if each.late]
    assert late == [12] * (order.index(12) > order.index(14))
    assert session.redeliveries.dropped == 0


async def publish_through_hang_ups(config, messages):
    """As the daemon does. Gives the number of connections, and of rejected messages."""
    refusals, unconfirmed, rejected = Refusals(), [each for each in messages if each.qos], 0
    estimates = [each for each in messages if not each.qos]
    for connections in range(1, 30):
        with suppress(LinkError):
            async with connect(config, refusals=refusals) as link:
                try:
                    link.publish([Outgoing("status", b"online", 1)])
                    await link.flush()
                    link.publish([*estimates, *unconfirmed])
                    await link.flush()
                    return connections, rejected + link.rejected
                finally:
                    del unconfirmed[: max(link.confirmed - 1, 0)]
                    rejected += link.rejected
    raise AssertionError("the results are still blocked")


@pytest.mark.parametrize(
    ("make", "bad"),
    [
        (Nats, [Outgoing("out/back yard/state", b"1", 1), Outgoing("out/a b/path", b"1", 1)]),
        (Nats, [Outgoing("out/back yard/estimate", b"1", 0)]),
        (lambda: Mosquitto("max_packet_size 4096"), [Outgoing("out/1", bytes(5000), 1)]),
    ],
    ids=["space", "estimate", "size"],
)
async def test_a_result_that_the_broker_hangs_up_on_costs_only_itself(make, bad):
    good = numbered("out/1", 40)
    with make() as broker, capture_logs() as logs:
        watcher = broker.client("out/#")
        config = BrokerConfig(url=broker.url, protocol="3.1.1")
        connections, rejected = await publish_through_hang_ups(config, good[:20] + bad + good[20:])
        watcher.wait_for(lambda got: good[-1].payload in payloads(got))
        assert list(dict.fromkeys(payloads(watcher.messages))) == payloads(good)
    assert (connections <= 7, rejected) == (True, len(bad))
    assert bad[0].topic in logs[0]["topic"] and "hangs up" in logs[0]["cause"]


@only("nats-newer")
def test_a_stream_with_a_space_does_not_stop_the_daemon_on_nats(tmp_path, broker):
    parts = {"topic": "bus", "input": 'stream_field = "id"\nfield = "v"'}
    with Daemon(tmp_path, broker.url, **parts) as daemon:
        client = broker.client("streamhmm/d/1/path", "streamhmm/d/1/state")
        for value in "abb":
            for stream in ("back yard", "1"):
                client.publish("bus", f'{{"id": "{stream}", "v": "{value}"}}')
        assert "back yard" in daemon.wait_for("not published")[0]["topic"]
        client.wait_for(lambda got: any(b'"s1"' in each.payload for each in got))
        client.publish("streamhmm/d/1/command", "end")
        client.wait_for(lambda got: any(b'"ended"' in each.payload for each in got))
        assert joined_path(wait_for(client, "path", 1)) == {1: ["s1"] * 3}


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
@pytest.mark.parametrize(
    "values",
    [range(240), [0] * 80 + [400] * 40 + [0] * 120, [0] * 240],
    ids=["all", "some", "none"],
)
async def test_a_backlog_that_returns_with_an_older_save_counts_once(protocol, values):
    """The parameter says how many of the readings differ."""
    with Mosquitto(persistence=True) as broker:
        config = BrokerConfig(url=broker.url, protocol=protocol)
        session, saved = Session(config), broker.folder / "mosquitto.db"
        async with session.connected():
            await send(config, readings(1, 2, topic="s/other"))
            await session.take_until(2)
            await session.settle()
        # The daemon's will comes before every backlog.
        await send(config, readings(0, topic="s/status") + readings(*values[:200]))
        broker.signal(signal.SIGUSR1)
        eventually(saved.exists)
        async with session.connected():
            await send(config, readings(*values[200:]))
            await session.take_until(243)
        broker.stop(kill=True)
        broker.start()
        async with session.connected():
            await send(config, readings(1, topic="s/status") + readings(*values[200:210]))
            await session.take_until(254)
    kept = [each for each in session.kept if each.topic == "s/1"]
    assert payloads(kept) == payloads(readings(*values, *values[200:210]))
    assert session.received == 455
    assert (session.redeliveries.rollbacks, session.redeliveries.dropped) == (1, 0)


def test_the_daemon_makes_one_step_of_a_backlog_that_returns_with_an_older_save(tmp_path):
    with Mosquitto(persistence=True) as broker, Daemon(tmp_path, broker.url) as daemon:
        assert daemon.stop() == 0
        sensor = broker.client()
        for _ in range(200):
            sensor.publish("s/1", "a")
        broker.signal(signal.SIGUSR1)
        eventually((broker.folder / "mosquitto.db").exists)
        watcher = broker.client("streamhmm/d/1/estimate")
        daemon.start()
        for _ in range(40):
            sensor.publish("s/1", "b")
        watcher.wait_for(lambda got: any(each.json["step"] == 239 for each in got))
        broker.stop(kill=True)
        broker.start()
        daemon.wait_for("ready", 2)
        late = broker.client("streamhmm/d/1/state", "streamhmm/d/1/path")
        late.wait_for(lambda got: any(each.json.get("state") == "s1" for each in got))
        late.publish("streamhmm/d/1/command", "end")
        late.wait_for(lambda got: any(b'"ended"' in each.payload for each in got))
        assert wait_for(late, "path", 1)[-1]["end"] == 240
        assert wait_for(broker.client("streamhmm/d/1/state"), "state", 1)[0]["state"] == "s1"


async def test_new_and_equal_readings_under_the_ids_of_an_older_save_are_kept():
    with Mosquitto(persistence=True) as broker:
        config = BrokerConfig(url=broker.url)
        session = Session(config)
        async with session.connected():
            await send(config, readings(*[0] * 20))
            await session.take_until(20)
            await session.settle()
            broker.signal(signal.SIGUSR1)
            eventually((broker.folder / "mosquitto.db").exists)
            await send(config, readings(*[0] * 50))
            await session.take_until(70)
        broker.stop(kill=True)
        broker.start()
        await send(config, readings(*[0] * 30))
        async with session.connected():
            await session.take_until(100)
    assert (session.received, session.redeliveries.rollbacks) == (100, 1)
