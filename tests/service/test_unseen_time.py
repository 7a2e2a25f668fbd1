"""Downtime, stalls and wrong clocks, with a real daemon on a real Mosquitto."""

import json
import math
import signal
import time
from itertools import pairwise
from pathlib import Path

import pytest

from streamhmm.times import parse_time
from tests.support import daemons, forks
from tests.support.brokers import Client, Mosquitto
from tests.support.daemons import beliefs, eventually, wait_for
from tests.support.engines import ABB, GAUSSIANS, config_text, joined_path, payloads
from tests.support.needs import absent
from tests.support.proxy import Proxy
from tests.support.washer import CONFIG, MODEL, TOPIC, wash

WASHER = "[service]\nhttp = false\n" + CONFIG[CONFIG.index("[decoders") :].replace(
    "models/washer", "model"
)


@pytest.fixture
def broker():
    with Mosquitto(max_queued_messages=None, persistence=True) as running:
        yield running


class FakeClock:
    """The wall clock of a daemon that is started with `environment`."""

    def __init__(self, folder):
        if not (library := next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)):
            absent("faketime is not installed")
        self._file = folder / "clock"
        self.set(0)
        self.environment = {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }

    def set(self, ahead):
        self._file.with_suffix(".new").write_text(f"{ahead:+d}\n")
        self._file.with_suffix(".new").replace(self._file)


def whole_path(client, stream="1"):
    client.publish(f"streamhmm/d/{stream}/command", "end")
    client.wait_for(lambda got: any(b'"ended"' in m.payload for m in got))
    return joined_path(payloads(client.messages, "path", stream))


def words(client, topic):
    return [message.payload.decode() for message in client.on(topic)]


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_wash_during_an_hour_s_downtime(tmp_path, broker, protocol):
    clock, client = FakeClock(tmp_path), broker.client("streamhmm/#")
    settings = {"broker": f'protocol = "{protocol}"', "environment": clock.environment}
    with daemons.Daemon(
        tmp_path, broker.url, WASHER.replace('"5s"', '"1s"'), MODEL, **settings
    ) as daemon:
        client.publish(TOPIC, '{"power": 0}')
        wait_for(client, "estimate", 6)  # which this model needs to be sure of idle
        daemon.stop()
        for reading in wash(40):
            client.publish(TOPIC, json.dumps(reading | {"power": reading["power"] or 12}))
        client.publish(TOPIC, '{"power": 0}')
        clock.set(3600)
        daemon.start()
        states = wait_for(client, "state", 3)
        wait_for(client, "estimate", len(payloads(client.messages, "estimate")) + 3)
        (path,) = whole_path(client).values()
    assert [(s["state"], "approximate" in s) for s in states] == [
        ("idle", False),
        ("running", True),
        ("idle", True),
    ]
    assert 2400 <= path.count("running") <= 3600
    assert path[0] == path[-1] == "idle"
    assert len(payloads(client.messages, "estimate")) < 100


def test_a_wash_at_qos_0_that_ends_during_a_restart_goes_offline(tmp_path, broker):
    client, config = (
        broker.client("streamhmm/#"),
        WASHER.replace('"5s"', '"100ms"\nstale_after = "1s"'),
    )
    with forks.Daemon(tmp_path, broker.url, config, MODEL) as daemon:
        client.publish(TOPIC, '{"power": 500}', qos=0)
        wait_for(client, "estimate", 15)
        daemon.stop()
        client.publish(TOPIC, '{"power": 0}', qos=0)
        daemon.start()
        client.wait_for(lambda _: words(client, "+/d/1/availability") == ["online", "offline"])
    assert [each["state"] for each in payloads(client.messages, "state")] == ["running"]


def test_a_pi_that_boots_behind_and_is_then_set(tmp_path, broker):
    clock, client = FakeClock(tmp_path), broker.client("streamhmm/#")
    parts = {
        "decoder": 'tick = "500ms"',
        "input": 'hold = "forever"',
        "environment": clock.environment,
    }
    with daemons.Daemon(tmp_path, broker.url, **parts) as daemon:
        started = time.time()
        client.publish("s/1", "a")
        wait_for(client, "estimate", 2)
        daemon.stop()
        clock.set(-3000)
        daemon.start()
        before = len(wait_for(client, "estimate", len(payloads(client.messages, "estimate")) + 2))
        clock.set(0)
        estimates = wait_for(client, "estimate", before + 3)
    times = [parse_time(each["time"], None, 0) for each in estimates]
    assert all(started <= a < b <= time.time() for a, b in pairwise(times))
    assert [each["step"] for each in estimates] == list(range(len(estimates)))
    assert ["approximate" in estimates[n] for n in (0, before - 1, -1)] == [False, True, False]


def test_an_event_while_the_link_stalls(tmp_path, broker):
    client = broker.client("streamhmm/#")
    fields = 'field = "v"\ntime_field = "t"\nhold = "forever"'
    parts = {
        "model": GAUSSIANS,
        "decoder": 'tick = "250ms"\nlate_allowance = "500ms"',
        "input": fields,
    }

    def send(value):
        client.publish("s/1", json.dumps({"v": value, "t": (made := time.time())}))
        return math.ceil(made * 4)

    with Proxy(broker.port) as proxy, forks.Daemon(tmp_path, proxy.url, **parts):
        send(0)
        wait_for(client, "estimate", 2)
        with proxy.stalled():
            time.sleep(0.5)
            start = send(10)
            time.sleep(1.75)
            stop = send(0)
            time.sleep(1)
        wait_for(client, "state", 3)
        (path,) = whole_path(client).values()
    assert path.count("s1") == stop - start


def test_a_stall_is_noticed_with_no_tick_due(tmp_path, broker):
    client = broker.client("streamhmm/#")
    with Proxy(broker.port) as proxy, forks.Daemon(tmp_path, proxy.url):
        with proxy.stalled():
            for _ in range(10):
                client.publish("s/1", "a")
                time.sleep(0.4)
        estimates = wait_for(client, "estimate", 10)
    assert all(each.get("approximate") for each in estimates)
    assert len({each["time"] for each in estimates}) == 10


def test_an_old_retained_reading_after_a_reload_and_a_reconnection(tmp_path, broker):
    client, config = broker.client("streamhmm/#"), WASHER.replace('"5s"', '"50ms"')
    client.publish(TOPIC, '{"power": 212}', retain=True)
    with forks.Daemon(tmp_path, broker.url, config, MODEL) as daemon:
        wait_for(client, "state", 1)
        client.publish(TOPIC, '{"power": 0}')
        wait_for(client, "state", 2)
        for interrupt in (daemon.reload, lambda: (daemon.stop(), daemon.start())):
            interrupt()
            wait_for(client, "estimate", len(payloads(client.messages, "estimate")) + 30)
    assert [each["state"] for each in payloads(client.messages, "state")] == ["running", "idle"]


def save(broker):
    saves = broker.log.count("Saving in-memory")
    broker.signal(signal.SIGUSR1)
    eventually(lambda: broker.log.count("Saving in-memory") > saves)
    broker.client()  # which it answers only once it has saved


@pytest.mark.parametrize("qos", [0, 1])
def test_a_power_cut_after_which_the_broker_has_an_older_state(tmp_path, broker, qos):
    with forks.Daemon(tmp_path, broker.url) as daemon:
        with Client(broker.port, "streamhmm/#") as client:
            client.publish("s/1", "a", qos=qos)
            wait_for(client, "state", 1)
            save(broker)
            client.publish("s/1", "b", qos=qos)
            wait_for(client, "state", 2)
            client.publish("s/2", "a", qos=qos)  # so the journal knows that the state is confirmed
            wait_for(client, "state", 1, stream="2")
        daemon.kill()
        broker.stop(kill=True)
        broker.start()
        late = broker.client("streamhmm/d/1/state")
        assert wait_for(late, "state", 1)[0]["state"] == "s0"
        daemon.start()
        assert wait_for(late, "state", 2)[-1]["state"] == "s1"


def test_an_autosave_that_holds_a_backlog_which_we_had_taken(tmp_path, broker):
    with forks.Daemon(tmp_path, broker.url) as daemon:
        with Client(broker.port, "streamhmm/#") as client:
            for _ in range(20):
                client.publish("s/1", "a")
            wait_for(client, "estimate", 20)
            daemon.stop()
            for n in range(200):
                client.publish("s/1", "ab"[n % 3 > 0])
            save(broker)
            daemon.start()
            for _ in range(20):
                client.publish("s/1", "b")
            client.wait_for(lambda got: payloads(got, "estimate")[-1]["step"] == 239)
        broker.stop(kill=True)
        broker.start()
        daemon.wait_for("ready", 2)
        client = broker.client("streamhmm/#")
        client.publish("streamhmm/d/1/command", "end")
        client.wait_for(lambda got: any(b'"ended"' in m.payload for m in got))
        client.wait_for(lambda got: payloads(got, "state")[-1]["state"] == "s1")
    assert payloads(client.messages, "path")[-1]["end"] == 240


def test_two_daemons_with_default_settings(tmp_path, broker):
    client = broker.client("streamhmm/#")
    other = config_text(topic="t/{stream}", service="http = false").replace(
        "decoders.d", "decoders.e"
    )
    with (
        forks.Daemon(tmp_path / "d", broker.url) as one,
        forks.Daemon(tmp_path / "e", broker.url, other) as two,
    ):
        for _ in range(100):
            client.publish("s/1", "a")
            client.publish("t/1", "a")
        for decoder in "de":
            assert wait_for(client, "estimate", 100, decoder=decoder)[-1]["step"] == 99
        for leave in (one.stop, lambda: one.start().kill()):
            leave()
            client.wait_for(
                lambda _: words(client, "streamhmm/status")[-2:] == ["offline", "online"]
            )
        assert two.stop() == 0
        client.wait_for(lambda _: words(client, "streamhmm/status")[-1] == "offline")
        assert not two.events("no connection")


def test_a_lost_session_is_logged(tmp_path, broker):
    with forks.Daemon(tmp_path, broker.url) as daemon:
        broker.restart()
        daemon.wait_for("ready", 2)
        assert not daemon.events("lost our session")
        broker.restart(forget=True)
        daemon.wait_for("ready", 3)
        assert len(daemon.events("lost our session")) == 1


def test_a_broker_that_passes_on_no_marker_only_delays_us(tmp_path):
    acl = "\n".join(f"topic {each}" for each in ("s/#", "streamhmm/status", "+/+/+/estimate"))
    with (
        Mosquitto(acl=acl, max_queued_messages=None) as broker,
        forks.Daemon(tmp_path, broker.url, broker='protocol = "3.1.1"') as daemon,
    ):
        client = broker.client("streamhmm/#")
        client.publish("s/1", "a")
        beliefs(client, 1)
        daemon.stop()
        client.publish("s/1", "b")
        daemon.start()
        assert beliefs(client, 2) == ABB[:2]
