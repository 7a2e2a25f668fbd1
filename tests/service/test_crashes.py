"""After `kill -9` at any point, subscribers end up with what they would have had without it.

KILLS=100 makes the test of random moments a long one.
"""

import json
import math
import os
import random
import signal
import time

import numpy as np
import pytest

from tests.support.brokers import Client, Mosquitto, free_port
from tests.support.engines import joined_path, payloads
from tests.support.forks import Daemon
from tests.support.traffic import MODEL, Traffic, offline_path

KILLS = int(os.environ.get("KILLS", "4"))
OFTEN = 'idle_after = "150ms"'  # which also sets the longest time between checkpoints


@pytest.fixture
def broker():
    with Mosquitto() as running:
        yield running


@pytest.fixture
def traffic(broker):
    return Traffic(broker)


@pytest.fixture(params=["5", "3.1.1"])
def daemon(request, tmp_path, broker):
    made = Daemon(tmp_path, broker.url, model=MODEL, broker=f'protocol = "{request.param}"')
    yield made
    made.kill()


def await_death(daemon):
    assert daemon.process.wait(60) == -signal.SIGKILL, daemon.log


def survives(daemon, traffic, point, meanwhile=lambda: None, **parts):
    daemon.write(model=MODEL, **parts)
    daemon.start(doom=point)
    traffic.send(5)
    with traffic.flowing():
        meanwhile()
        await_death(daemon)
    traffic.send(5)
    daemon.start()
    traffic.verify()


def test_a_kill_before_the_journal_write(daemon, traffic):
    survives(daemon, traffic, "before Store.append 40")


def test_a_kill_after_the_journal_write_and_before_the_acknowledgement(daemon, traffic):
    survives(daemon, traffic, "before Link.acknowledge 40")


def test_a_kill_after_the_acknowledgement_and_before_publishing(daemon, traffic):
    survives(daemon, traffic, "after Link.acknowledge 20", decoder="traceback_every = 1")


def test_a_kill_after_publishing_and_before_the_confirmation(daemon, traffic):
    survives(daemon, traffic, "before Link.drain 20", decoder="traceback_every = 1")


def test_a_kill_in_the_middle_of_a_checkpoint(daemon, traffic):
    survives(daemon, traffic, "after Store.put 3", service=OFTEN)


def test_a_kill_just_after_a_checkpoint(daemon, traffic):
    survives(daemon, traffic, "after Store.commit 4", service=OFTEN, decoder="traceback_every = 1")


@pytest.mark.parametrize("point", ["after Engine.reconfigure 2", "after Runner.reconfigure 2"])
def test_a_kill_during_a_reload(daemon, traffic, point):
    def reload():
        daemon.write(model=MODEL, decoder="traceback_every = 3", topic="+/{stream}")
        daemon.process.send_signal(signal.SIGHUP)

    survives(daemon, traffic, point, reload)


def test_a_kill_during_recovery(daemon, traffic):
    daemon.start(doom="before Link.acknowledge 40")
    with traffic.flowing():
        await_death(daemon)
    daemon.start(wait=False, doom="after Runner.apply 20")
    await_death(daemon)
    assert not daemon.events("ready")
    daemon.start()
    traffic.verify()


def test_kills_during_the_very_first_start(daemon, traffic):
    for point in ("after Store.__init__", "before Store.commit", "after Link.subscribe"):
        daemon.start(wait=False, doom=f"{point} 1")
        await_death(daemon)
    traffic.send(20)
    daemon.start()
    traffic.verify()


@pytest.mark.timeout(300 + 20 * KILLS)
def test_kills_at_random_moments(daemon, traffic):
    chance = random.Random(KILLS)
    daemon.start()
    for _ in range(KILLS):
        with traffic.flowing(pause=0.002):
            time.sleep(chance.uniform(0, 0.1) * chance.choice([1, 5]))
            assert daemon.process.poll() is None, daemon.log
            daemon.kill()
        traffic.send(chance.randrange(50))
        daemon.write(model=MODEL, service=chance.choice(["", OFTEN]))
        daemon.start()
    traffic.verify()


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_broker_that_restarts_under_load(tmp_path, protocol):
    with (
        Mosquitto(persistence=True) as broker,
        Daemon(tmp_path, broker.url, model=MODEL, broker=f'protocol = "{protocol}"') as daemon,
    ):
        traffic = Traffic(broker)
        for restart, head_start in enumerate([0, 0.005, 0.02]):
            # The sensors pause, since their own repeats would be new readings.
            daemon.process.send_signal(signal.SIGSTOP)
            traffic.send(50)
            daemon.process.send_signal(signal.SIGCONT)
            time.sleep(head_start)
            broker.restart()
            daemon.wait_for("ready", restart + 2)
        traffic.verify()


def test_readings_with_times_land_in_their_own_ticks_and_order(daemon, broker):
    config = (
        '[service]\nhttp = false\n[decoders.d]\nmodel = "model.toml"\ntick = "125ms"\n'
        'inputs.x = { topic = "s/{stream}", field = "v", time_field = "t", hold = "forever" }\n'
        '[decoders.e]\nmodel = "model.toml"\n'
        'inputs.x = { topic = "s/{stream}", field = "v", time_field = "t" }\n'
    )
    daemon.write(config, MODEL)
    client, chance, sent = broker.client("streamhmm/+/1/path"), random.Random(1), []

    def send_for(seconds):
        for _ in range(round(seconds / 0.2)):
            pair = [(time.time() - age, round(chance.uniform(-1, 5), 2)) for age in (0, 0.1)]
            sent.extend(pair)
            for moment, value in pair:
                client.publish("s/1", json.dumps({"t": moment, "v": value}))
            time.sleep(0.2)

    daemon.start()
    for downtime in (0.2, 2.6):  # the second is longer than late_allowance
        send_for(0.6)
        daemon.kill()
        daemon.start(wait=False)
        daemon.process.send_signal(signal.SIGSTOP)
        send_for(downtime)
        daemon.process.send_signal(signal.SIGCONT)
        while not daemon.events("ready"):
            send_for(0.2)
    send_for(1.2)
    daemon.process.send_signal(signal.SIGSTOP)  # as if its machine were suspended
    send_for(3)
    daemon.process.send_signal(signal.SIGCONT)
    for decoder in "de":
        client.publish(f"streamhmm/{decoder}/1/command", "end")
    client.wait_for(lambda got: len({m.topic for m in got if b'"ended"' in m.payload}) == 2)

    times, values = np.array(sorted(sent)).T
    (ticked,) = joined_path(payloads(client.messages, "path")).values()
    ticks = (math.ceil(times[0] * 8) + np.arange(len(ticked))) / 8
    assert ticks[-1] >= times[-1]
    assert ticked == offline_path(values[times.searchsorted(ticks, side="right") - 1])
    assert joined_path(payloads(client.messages, "path", decoder="e")) == {1: offline_path(values)}


def test_ids_reveal_repeats_on_the_embedded_broker(tmp_path):
    port, values = free_port(), [0.0, 0.0, 4.0, 4.0, 4.0, 1.0, 1.0, 0.0]
    settings = {"broker": "embedded = true", "input": 'field = "v"\nid_field = "n"'}

    def send(ids):
        with Client(port, "streamhmm/#") as client:
            for n in ids:
                client.publish("s/1", json.dumps({"n": n, "v": values[n]}))
            client.wait_for(lambda got: ids[-1] in [e["step"] for e in payloads(got, "estimate")])
            if ids[-1] == len(values) - 1:
                client.publish("streamhmm/d/1/command", "end")
                client.wait_for(lambda got: any(b'"ended"' in m.payload for m in got))
            return payloads(client.messages, "path")

    with Daemon(tmp_path, f"mqtt://127.0.0.1:{port}", model=MODEL, **settings) as daemon:
        before = send(range(5))
        daemon.kill()
        daemon.start()
        assert joined_path(before + send(range(2, 8))) == {1: offline_path(values)}
