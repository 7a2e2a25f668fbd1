"""A store written by an earlier release opens whole, and its streams go on."""

import json
import shutil
import signal
import sqlite3
from contextlib import closing
from zlib import crc32

import numpy as np
import pytest
from msgspec import msgpack

from streamhmm.cluster.journal import stream_subject
from streamhmm.engine.engine import Engine
from streamhmm.engine.stream_table import Record, SavedStream
from streamhmm.ingest.present import Turn
from streamhmm.ingest.repeats import PERHAPS
from streamhmm.migrations import format_1
from streamhmm.runner.journal import Entry
from streamhmm.store.database import FILE_NAME, FORMAT_VERSION
from tests.fixtures import home
from tests.fixtures.make_store import (
    JOURNALLED,
    VALUES,
    end,
    home_turns,
    moment,
    opened,
    reading,
    take,
)
from tests.support.brokers import free_port
from tests.support.engines import joined_path, payloads, setup_of
from tests.support.forks import Daemon
from tests.support.nats import Cluster
from tests.support.needs import ROOT
from tests.support.partitions import connected, partition_runner
from tests.support.traffic import TRUTH, offline_path

every_version = pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))


@every_version
async def test_it_goes_on_with_the_right_values(tmp_path, version):
    shutil.copy(ROOT / f"tests/fixtures/store-v{version}.db", tmp_path / FILE_NAME)
    async with opened(tmp_path) as (runner, journal):
        sent, setup = runner.unconfirmed, runner.engine.setup
        assert "s/+" in journal.recall("subscriptions", [])
        now = moment(JOURNALLED - 1)
        redelivered = [reading(n, packet_id=n + 1, duplicate=True) for n in range(2, JOURNALLED)]
        assert await take(runner, now, *redelivered) == []
        sent += await take(runner, now, reading(5, "gone"))
        for n in range(JOURNALLED, len(VALUES)):
            sent += await take(runner, now := moment(n), reading(n, packet_id=n + 1))
        sent += await take(runner, now, *map(end, setup.decoders))
        assert payloads(await take(runner, now, reading(3)), "estimate", decoder="counted") == []

    def probabilities(result):
        return list(result["probabilities"].values())

    filtered = TRUTH.filter(VALUES)
    changes = np.flatnonzero(np.diff(filtered.argmax(axis=1), prepend=-1)).tolist()
    for decoder in ("plain", "ticking", "timed", "counted", "lagged"):
        assert joined_path(payloads(sent, "path", "1", decoder)) == {1: offline_path(VALUES)}
        assert [each["step"] for each in payloads(sent, "state", "1", decoder)] == changes
        last = payloads(sent, "estimate", "1", decoder)[-1]
        assert probabilities(last) == pytest.approx(filtered[-1], rel=1e-12)
        assert last["log_likelihood"] == pytest.approx(TRUTH.log_likelihood(VALUES), rel=1e-12)
        assert joined_path(payloads(sent, "path", "gone", decoder))[1] == offline_path(VALUES[:1])
        again = payloads(sent, "estimate", "gone", decoder)[0]
        assert (again["episode"], again["step"]) == (2, 0)
    smoothed = payloads(sent, "estimate", "1", "lagged")[0]["smoothed"]
    assert probabilities(smoothed) == pytest.approx(TRUTH.smooth(VALUES[: JOURNALLED + 1])[-7])


def goes_on_as_if_never_stored(runner):
    """The rest of the home's turns give what they give to an engine that has had them all."""
    steady, turns = Engine(setup_of(home.CONFIG, home.MODELS)), list(home_turns())
    earlier = [m for turn in turns[: home.JOURNALLED] for m in steady.process(Turn(*turn))]
    assert decoded(runner.unconfirmed) == decoded([m for m in earlier if m.qos])
    rest = [
        [m for turn in turns[home.JOURNALLED :] for m in engine.process(Turn(*turn))]
        for engine in (runner.engine, steady)
    ]
    assert len(rest[0]) > 60
    assert decoded(rest[0]) == decoded(rest[1])


def decoded(messages):
    """Steps, states and paths. Another processor may round the last digits its own way."""
    return [
        (m.topic, json.loads(m.payload, parse_float=lambda text: round(float(text), 9)))
        for m in sorted(messages, key=lambda message: message.topic)
        if m.topic.endswith(("/estimate", "/state", "/path", "/anomaly"))
    ]


def killed(version, folder):
    return shutil.copytree(ROOT / f"tests/fixtures/killed-v{version}", folder / "state")


@every_version
async def test_a_killed_store_with_all_that_a_stream_can_hold(tmp_path, version):
    folder = killed(version, tmp_path)
    for _ in range(2):  # the second time, it is in today's format
        async with opened(folder, home.CONFIG, home.MODELS) as (runner, _):
            goes_on_as_if_never_stored(runner)


@every_version
async def test_a_partition_s_snapshot_and_journal(tmp_path, version):
    stored = msgpack.decode((ROOT / f"tests/fixtures/partition-v{version}.msgpack").read_bytes())
    with Cluster(tmp_path, partitions=1) as cluster:
        async with connected(cluster.start()) as client:
            for message in stored:
                await client.request(stream_subject(0), message)
            for _ in range(2):
                runner, log = await partition_runner(client, setup_of(home.CONFIG, home.MODELS))
                await runner.checkpoint()
                assert log.position.place == home.JOURNALLED
                goes_on_as_if_never_stored(runner)


@pytest.mark.parametrize(
    "point",
    [
        "after Store.put 4",
        "after Store._put_entry 3",
        "before Store.commit 1",
        "after Store.commit 1",
    ],
)
async def test_a_kill_cannot_spoil_the_upgrade(tmp_path, point):
    folder = killed(1, tmp_path)
    daemon = Daemon(tmp_path, f"mqtt://127.0.0.1:{free_port()}").start(wait=False, doom=point)
    try:
        assert daemon.process.wait(60) == -signal.SIGKILL, daemon.log
    finally:
        daemon.kill()
    async with opened(folder, home.CONFIG, home.MODELS) as (runner, _):
        goes_on_as_if_never_stored(runner)


async def test_a_format_1_store_whose_held_values_were_swapped_starts_again(tmp_path):
    """Its release could leave a power where a switch belongs, and then crashed at every start."""
    with closing(sqlite3.connect(killed(1, tmp_path) / FILE_NAME)) as db, db:
        query = "SELECT rowid, data, status FROM streams WHERE decoder = 'room'"
        for row, data, status in db.execute(query).fetchall():
            for held in (stream := msgpack.decode(data))[13][1]:
                held[0] = held[3] = 2e8
            data = msgpack.encode(stream)
            update = "UPDATE streams SET data = ?, crc = ? WHERE rowid = ?"
            db.execute(update, (data, crc32(data, status), row))
    async with opened(tmp_path / "state", home.CONFIG, home.MODELS) as (runner, _):
        held = runner.engine.runtimes["room"].streams.peek("attic").input.held
        assert [held[name].value for name in ("power", "motion", "door")] == [2e8, None, None]
        sent = await take(runner, home.START + 70)
    assert payloads(sent, "estimate", "attic", "room")


def format_1_parts(folder):
    with closing(sqlite3.connect(killed(1, folder) / FILE_NAME)) as db:
        (checkpoint,) = db.execute("SELECT data FROM notes WHERE name = 'checkpoint'").fetchone()
        query = "SELECT status, data FROM streams WHERE decoder = 'room' AND name = 'attic'"
        return checkpoint, Record("room", "attic", *db.execute(query).fetchone())


@pytest.mark.parametrize(("topic", "gone"), [("up/{stream}", ["up/{stream}"]), ("gateway", [])])
def test_a_stream_keeps_only_its_own_offline_from_format_1(tmp_path, topic, gone):
    checkpoint, record = format_1_parts(tmp_path)
    stored = msgpack.decode(checkpoint)
    inputs = stored["engine"]["setup"]["decoders"]["room"]["config"]["inputs"]
    inputs["door"]["availability_topic"] = topic
    upgraded = format_1.Upgrade(msgpack.encode(stored)).record(record)
    feed = msgpack.decode(upgraded.data, type=SavedStream).input.feed
    assert feed.gone == gone
    assert {how for *_, how in feed.seen.values()} == {PERHAPS}


def test_results_that_format_1_s_release_may_not_have_given_are_sent(tmp_path):
    upgrade, confirmed = format_1.Upgrade(format_1_parts(tmp_path)[0]), []
    for number, word in enumerate([b"online", b"online", b"offline", b"online"], 11):
        stored = msgpack.encode([home.START, [["up/hall", word]], True, False, None, number])
        entry = msgpack.decode(upgrade.store_entry(number, stored, 10), type=Entry)
        confirmed.append(entry.unconfirmed_from[0])
    assert confirmed == [1, 2, 3, 3]
