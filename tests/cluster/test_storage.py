"""The log, the journal and the fence, against a real server."""

import asyncio
import random

import pytest
from nats.js.errors import APIError

from streamhmm.cluster.client import NatsClient
from streamhmm.cluster.intake import Intake, Position
from streamhmm.cluster.journal import PartitionJournal
from streamhmm.errors import InputError
from streamhmm.ingest.present import Turn
from streamhmm.protocol.messages import Incoming
from streamhmm.runner.journal import Entry
from tests.support.engines import START, config_text, setup_of
from tests.support.nats import Cluster
from tests.support.partitions import connected, partition_runner


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, partitions=1) as running:
        running.start()
        yield running


@pytest.fixture
async def client(cluster):
    async with connected(cluster) as made:
        yield made


async def take(intake, count):
    found = []
    async with asyncio.timeout(30):
        while len(found) < count:
            arrivals = await intake.receive(0.1)
            found += [each.payload for _, run in arrivals.runs for each in run]
    return found


@pytest.mark.parametrize("later", [[], [b"later"]])
async def test_deliveries_that_went_to_another_reader_are_fetched(cluster, client, later):
    device, sent = cluster.client(), [b"%d" % number for number in range(20)]
    successor, thief = Intake(client, 0, Position()), Intake(client, 0, Position())
    async with successor.opened(), thief.opened():
        device.publish("s/1", b"first")
        assert await take(successor, 1) == [b"first"]
        for number, payload in enumerate(sent):
            device.publish("s/1", payload, qos=number % 2)
        assert await take(thief, 21) == [b"first", *sent]
        for payload in later:
            device.publish("s/1", payload)
        assert await take(successor, len(sent + later)) == sent + later


async def test_a_former_owner_cannot_write(client):
    former, successor = PartitionJournal(client, 0), PartitionJournal(client, 0)
    await former.replace(b"one", list)
    await former.append(b"two")
    assert await successor.read() == [b"one", b"two"]
    await successor.replace(b"three", list)
    for write in (former.append, lambda data: former.replace(data, list)):
        with pytest.raises(APIError):
            await write(b"stale")
    assert await PartitionJournal(client, 0).read() == [b"three"]


async def test_a_snapshot_that_was_cut_short_leaves_the_one_before(client, monkeypatch):
    journal, large = PartitionJournal(client, 0), random.Random(1).randbytes(3 << 20)
    await journal.replace(large, list)
    answers = [client.request, client.request]

    async def dying(*arguments, **options):
        if not answers:
            raise TimeoutError
        return await answers.pop()(*arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(TimeoutError):
        patch.setattr(client, "request", dying)
        await journal.replace(large[::-1], list)
    assert await journal.read() == [large]
    await journal.append(b"next")
    assert await journal.read() == [large, b"next"]


async def test_a_newer_format_is_refused(client):
    await client.request("_streamhmm.journal.0", b"\x03\x07new")
    with pytest.raises(InputError, match="newer streamhmm"):
        await PartitionJournal(client, 0).read()


async def commit(runner, turn, place):
    await runner.commit(entry := Entry([turn], Position(place)))
    return runner.apply(entry)


async def test_a_successor_has_many_streams_and_sends_what_was_not_confirmed(client):
    setup = setup_of(config_text())
    first, _ = await partition_runner(client, setup)
    await commit(first, Turn(START, [Incoming(f"s/{n}", b"a") for n in range(10_000)]), 5)
    await first.checkpoint()
    assert (await client.ask("STREAM.INFO.streamhmm-journal-0"))["state"]["bytes"] > 2 << 20
    first.confirm(2 * 10_000 - 2)  # each has a state and an availability
    await commit(first, Turn(START + 1, [Incoming("s/7", b"b")]), 6)

    second, transport = await partition_runner(client, setup)
    assert (transport.position.place, len(second.unconfirmed)) == (6, 3)
    assert second.unconfirmed == first.unconfirmed
    last = Turn(START + 1, is_last=True)
    ends = [{m.topic: m.payload for m in one.engine.process(last)} for one in (second, first)]
    assert len(ends[0]) == 10_000 and ends[0] == ends[1]


@pytest.mark.parametrize("size", [1, 7, 1000])
async def test_the_bulk_parser_agrees_with_the_wire_however_it_is_cut(size):
    offline, taken = NatsClient(), []
    offline._splitter.taps[b"3"] = taken.extend
    wire = (
        b"MSG a 3 10\r\nMSG a 3 \r\n\r\n+OK\r\nHMSG b 3 reply 2 3\r\nhhp\r\n"
        b"HMSG c 3 2 2\r\nhh\r\nHMSG d 3  2 2\r\nhh\r\nMSG other 4 1\r\nx\r\nMSG e 3 7 0\r\n\r\n"
    )
    for start in range(0, len(wire), size):
        await offline._ps.parse(wire[start : start + size])
    assert taken == [
        (b"a", b"", b"", b"MSG a 3 \r\n"),
        (b"b", b"reply", b"hh", b"p"),
        (b"c", b"", b"hh", b""),
        (b"d", b"", b"hh", b""),
        (b"e", b"7", b"", b""),
    ]


async def test_a_log_that_has_started_again_is_not_taken_for_old(cluster, client):
    intake = Intake(client, 0, Position(place=1000, newest=int(START * 1e9)))
    cluster.client().publish("s/1", b"new")
    async with intake.opened():
        assert await take(intake, 1) == [b"new"]


async def test_a_second_attempt_does_not_hide_what_is_still_missing(cluster, client):
    consumer = "$MQTT_msgs.streamhmm-0"
    config = (await client.ask(f"CONSUMER.INFO.{consumer}"))["config"] | {"ack_wait": 10**8}
    await client.ask(f"CONSUMER.DURABLE.CREATE.{consumer}", stream_name="$MQTT_msgs", config=config)
    device, sent = cluster.client(), [b"%d" % number for number in range(50)]
    successor, thief = Intake(client, 0, Position()), Intake(client, 0, Position())
    async with successor.opened(), thief.opened():
        for payload in sent[:10]:
            device.publish("s/1", payload)
        await take(successor, 10)  # and never acknowledged, so these come again first
        for payload in sent[10:40]:
            device.publish("s/1", payload)
        await take(thief, 40)
        await asyncio.sleep(0.3)
        for payload in sent[40:]:
            device.publish("s/1", payload)
        assert await take(successor, 40) == sent[10:]
