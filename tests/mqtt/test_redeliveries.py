import random
from contextlib import suppress

import pytest
from msgspec.structs import replace

from streamhmm.config.broker import BrokerConfig
from streamhmm.mqtt import Redeliveries, connect
from streamhmm.protocol.messages import Incoming, Outgoing
from tests.support.brokers import Mosquitto
from tests.support.links import collect, numbered, payloads, send


def counted(start, stop, duplicate=False):
    """Equal readings under a counter's ids."""
    return [Incoming("s", b"1", False, duplicate, n % 65535 + 1) for n in range(start, stop)]


def test_a_counter_with_lost_acknowledgements_gives_each_message_once():
    chance, kept, reloaded = random.Random(0), Redeliveries(), Redeliveries()
    seen = 0
    while seen < 200_000:
        # The broker also marks as repeats those that it sent and we never got.
        unanswered = max(seen - chance.randrange(3000), 0)
        sent = seen + chance.randrange(3000)
        stop = sent + chance.randrange(3000)
        batch = counted(unanswered, sent, duplicate=True) + counted(sent, stop)
        reloaded = Redeliveries.load(reloaded.dump())
        for each in (kept, reloaded):
            each.connected(session_present=seen > 0)
        assert len(kept.sift(batch)) == len(reloaded.sift(batch)) == stop - seen
        seen = stop
    assert kept.dump() == reloaded.dump() and len(kept.dump()) < 263_000
    assert kept.dropped == 0


@pytest.mark.parametrize("pool", [1, 20, 40_000])
def test_a_broker_that_reuses_ids_loses_nothing(pool):
    redeliveries = Redeliveries()
    for batch in (counted(0, pool), counted(0, 1), counted(0, 1, True), counted(5, 9, True)):
        assert redeliveries.sift(batch) == batch
    assert redeliveries.dropped == 0


def test_other_content_or_a_new_session_is_no_repeat():
    redeliveries = Redeliveries()
    redeliveries.sift(counted(0, 100))
    redeliveries.connected(session_present=True)
    assert redeliveries.sift(counted(99, 100, True)) == []
    assert redeliveries.sift([Incoming("t", b"1", False, True, 100)])
    redeliveries.connected(session_present=False)
    assert redeliveries.sift([Incoming("t", b"1", False, True, 100)])


def test_gaps_count_only_for_a_counter():
    counter, scattered, chance = Redeliveries(), Redeliveries(), random.Random(0)
    counter.sift(counted(65500, 65530) + counted(65540, 65541) + counted(65543, 65544))
    scattered.sift([Incoming("s", b"", packet_id=chance.randint(1, 65535)) for _ in range(2000)])
    assert (counter.dropped, scattered.dropped) == (12, 0)
    assert Redeliveries.load(counter.dump()).dropped == 12


def test_a_dropped_message_that_comes_after_all_counts_once_and_hides_no_repeat():
    redeliveries = Redeliveries()
    redeliveries.sift(counted(0, 50) + counted(52, 60))
    for late in (counted(50, 52, True), []):
        redeliveries.connected(session_present=True)
        late = [replace(message, late=True) for message in late]
        assert redeliveries.sift(counted(50, 52, True) + counted(55, 60, True)) == late
    assert len(redeliveries.sift(counted(60, 70))) == 10
    assert redeliveries.dropped == 2


def test_qos_0_passes_and_blank_copies_do_not():
    readings = [Incoming("s", b"1")] * 2
    assert Redeliveries().sift([*readings, Incoming("", b"", packet_id=1)]) == readings


@pytest.mark.parametrize("restart", [False, True])
async def test_mosquittos_repeats_are_dropped(broker, config, restart):
    redeliveries, fresh, repeats = Redeliveries(), [], 0
    for _ in range(4):
        async with connect(config, persistent=True) as link:
            redeliveries.connected(link.session_present)
            await link.subscribe(["s"])
            await send(config, [Outgoing("s", b"same", 1)] * 50)
            wanted = len(fresh) + 50
            while len(fresh) < wanted:
                batch = await collect(link, 1, acknowledge=False)
                fresh += redeliveries.sift(batch)
                repeats += sum(message.duplicate for message in batch)
                link.acknowledge([each for each in batch if each.packet_id <= wanted - 10])
        redeliveries = Redeliveries.load(redeliveries.dump())
        if restart:
            broker.restart()
    assert [message.packet_id for message in fresh] == list(range(1, 201))
    assert (repeats, redeliveries.dropped) == (30, 0)


async def test_what_mosquitto_drops_is_counted(protocol):
    redeliveries = Redeliveries()
    with Mosquitto(max_queued_messages=30) as broker:
        config = BrokerConfig(url=broker.url, protocol=protocol)
        async with connect(config, persistent=True) as link:
            await link.subscribe(["s"])
        await send(config, numbered("s", 100))
        async with connect(config, persistent=True) as link:
            received = await collect(link, 30)
            link.publish([Outgoing("s", b"last", 1)])
            received += await collect(link, 1)
    assert payloads(redeliveries.sift(received))[-2:] == [b"29", b"last"]
    assert redeliveries.dropped == 70


async def test_crashes_while_a_backlog_wraps_its_ids(config):
    backlog, redeliveries, fresh = numbered("s", 80_000), Redeliveries(), []
    async with connect(config, persistent=True) as link:
        await link.subscribe(["s"])
    await send(config, backlog)
    while len(fresh) < len(backlog):
        with suppress(InterruptedError):
            async with connect(config, persistent=True) as link:
                redeliveries.connected(link.session_present)
                goal, batch = min(len(fresh) + 15_000, len(backlog)), []
                while len(fresh) < goal:
                    link.acknowledge(batch)
                    batch = await collect(link, 1, acknowledge=False)
                    fresh += redeliveries.sift(batch)
                raise InterruptedError
    assert payloads(fresh) == payloads(backlog)
    assert redeliveries.dropped == 0


@pytest.mark.parametrize("behind", [32_767, 40_000, 65_534])
def test_equal_readings_are_repeats_for_a_whole_lap(behind):
    redeliveries = Redeliveries()
    redeliveries.sift(counted(0, 70_000))
    redeliveries.connected(session_present=True)
    assert len(redeliveries.sift(counted(70_000 - behind, 70_100, duplicate=True))) == 100
    assert redeliveries.dropped == 0


def test_from_a_broker_that_drops_an_equal_reading_after_a_gap_is_new():
    redeliveries = Redeliveries()
    redeliveries.sift(counted(0, 69_000) + counted(69_010, 70_000))
    assert len(redeliveries.sift(counted(70_500, 70_600, duplicate=True))) == 100
