"""The daemon as a process, against a real Mosquitto."""

import json
import signal
import socket
import subprocess
import sys
import tomllib

import numpy as np
import pytest
from hmmlearn import hmm

from streamhmm import Model
from tests.support import daemons, datasets
from tests.support.brokers import Client, Mosquitto, free_port
from tests.support.daemons import beliefs, eventually, wait_for
from tests.support.engines import ABB, M, config_text, joined_path, payloads
from tests.support.forks import Daemon
from tests.support.needs import ROOT

both_protocols = pytest.mark.parametrize("protocol", ['protocol = "5"', 'protocol = "3.1.1"'])


@pytest.fixture
def broker():
    with Mosquitto() as running:
        yield running


def whole_path(client, stream="1", decoder="d"):
    client.publish(f"streamhmm/{decoder}/{stream}/command", "end")
    client.wait_for(lambda got: any(b'"ended"' in m.payload for m in got[-20:]))
    (path,) = joined_path(payloads(client.messages, "path", stream, decoder)).values()
    return path


def statuses(client, count):
    client.wait_for(lambda _: len(client.on("streamhmm/status")) >= count)
    return [message.payload.decode() for message in client.on("streamhmm/status")]


@both_protocols
def test_decodes_and_stops_cleanly(tmp_path, broker, protocol):
    client = broker.client("streamhmm/#")
    with daemons.Daemon(tmp_path, broker.url, broker=protocol) as daemon:
        for payload in ("a", b"\xff\xfe", "b", '{"v":', "b"):
            client.publish("s/1", payload)
        assert beliefs(client, 3) == ABB
        assert whole_path(client) == ["s1"] * 3
        assert len(wait_for(client, "errors", 2)) == len(daemon.events("trouble")) == 2
        assert daemon.stop() == 0
        assert all(json.loads(line)["level"] for line in daemon.log.splitlines())
    assert statuses(client, 2) == ["online", "offline"]
    late = broker.client("streamhmm/d/1/state")
    assert wait_for(late, "state", 1)[0]["state"] == "s1"


@both_protocols
def test_overlapping_decoders_take_one_step_each(tmp_path, broker, protocol):
    config = config_text(topic="s/#", service="http = false")
    config += '[decoders.e]\nmodel = "model.toml"\ninputs.x.topic = "s/1"'
    client = broker.client("streamhmm/#")
    with Daemon(tmp_path, broker.url, config, broker=protocol):
        client.publish("s/1", "a")
        client.publish("s/1", "b")
        for decoder in "de":
            assert beliefs(client, 2, stream="default", decoder=decoder) == ABB[:2]


@both_protocols
def test_a_kill_leaves_a_will_and_a_restart_resumes_with_what_was_queued(
    tmp_path, broker, protocol
):
    client = broker.client("streamhmm/#")
    with Daemon(tmp_path, broker.url, broker=protocol) as daemon:
        client.publish("s/1", "a", retain=True)
        beliefs(client, 1)
        for restart in range(3):
            daemon.kill()
            assert statuses(client, 2 * restart + 2)[-1] == "offline"
            if restart == 2:
                client.publish("s/1", "b")
            daemon.start()
            statuses(client, 2 * restart + 3)
        client.publish("s/1", "b")
        assert beliefs(client, 3) == ABB
        assert whole_path(client) == ["s1"] * 3


@both_protocols
def test_a_broker_that_is_late_and_then_forgets_everything(tmp_path, broker, protocol):
    broker.stop()
    daemon = Daemon(tmp_path, broker.url, broker=protocol).start(wait=False)
    try:
        daemon.wait_for("no connection")
        broker.start()
        daemon.wait_for("ready")
        with Client(broker.port, "streamhmm/#") as client:
            client.publish("s/1", "a")
            beliefs(client, 1)
        broker.restart(forget=True)
        daemon.wait_for("ready", 2)
        client = broker.client("streamhmm/#")
        assert wait_for(client, "state", 1)[0]["state"] == "s0"
        client.publish("s/1", "b")
        assert beliefs(client, 1) == [0.410526]
    finally:
        daemon.kill()


def test_a_broker_that_goes_silent(tmp_path, broker):
    with Daemon(tmp_path, broker.url, broker='keepalive = "1s"') as daemon:
        broker.signal(signal.SIGSTOP)
        assert "silent" in daemon.wait_for("no connection")[0]["cause"]
        assert daemon.stop() == 0


@both_protocols
def test_two_daemons_with_one_client_id_back_off_and_say_why(tmp_path, broker, protocol):
    protocol += '\nclient_id = "streamhmm"'
    with (
        Daemon(tmp_path / "one", broker.url, broker=protocol) as one,
        Daemon(tmp_path / "two", broker.url, broker=protocol),
    ):
        losses = one.wait_for("no connection", 4)
    assert "client id 'streamhmm'" in losses[3]["cause"]
    assert float(losses[3]["retry_in"][:-1]) > 2 * float(losses[0]["retry_in"][:-1])


@both_protocols
def test_a_changed_topic_is_unsubscribed_at_the_next_start(tmp_path, protocol):
    with (
        Mosquitto("log_type all") as broker,
        Daemon(tmp_path, broker.url, broker=protocol) as daemon,
    ):
        client = broker.client("streamhmm/#")
        client.publish("s/1", "a")
        beliefs(client, 1)
        daemon.kill()
        daemon.write(topic="t/{stream}")
        daemon.start()
        before = len(broker.log)
        client.publish("s/1", "a")
        client.publish("t/1", "b")
        assert beliefs(client, 2) == ABB[:2]
        sent = [
            line for line in broker.log[before:].splitlines() if "PUBLISH to streamhmm-" in line
        ]
        assert any("'t/1'" in line for line in sent)
        assert not any("'s/1'" in line for line in sent)


@both_protocols
def test_reloads_under_load_lose_nothing_and_a_broken_file_changes_nothing(
    tmp_path, broker, protocol
):
    client, readings = (
        broker.client("streamhmm/#"),
        np.random.default_rng(1).choice(["a", "b"], 3000),
    )
    with Daemon(tmp_path, broker.url, broker=protocol) as daemon:
        truth = Model.load(tmp_path / "model.toml")
        changes = [
            {"topic": "+/{stream}"},
            {"model": "states = 3"},
            {"decoder": "traceback_every = 5"},
        ]
        for part, change in zip(readings.reshape(3, -1), changes, strict=True):
            daemon.write(**change)
            for index, reading in enumerate(part):
                client.publish("s/1", str(reading), wait=index % 50 == 49)
                if index == 100:
                    daemon.process.send_signal(signal.SIGHUP)
            daemon.wait_for("reload", changes.index(change) + 1)
        assert "states" in daemon.events("reload failed")[0]["cause"]
        assert whole_path(client) == [truth.states[s] for s in truth.viterbi(readings).states]


def test_a_restart_with_the_states_in_another_order(tmp_path, broker):
    swapped = M.replace('"s0", "s1"', '"s1", "s0"').replace(
        "[[0.9, 0.1], [0.2, 0.8]]", "[[0.8, 0.2], [0.1, 0.9]]"
    )
    swapped = swapped.replace("[[0.8, 0.2], [0.3, 0.7]]", "[[0.3, 0.7], [0.8, 0.2]]")
    client = broker.client("streamhmm/#")
    with Daemon(tmp_path, broker.url) as daemon:
        client.publish("s/1", "a")
        beliefs(client, 1)
        daemon.kill()
        daemon.write(model=swapped)
        daemon.start()
        client.publish("s/1", "b")
        assert beliefs(client, 2) == ABB[:2]


def test_ticks_and_held_values_survive_a_kill(tmp_path, broker):
    client = broker.client("streamhmm/#")
    with Daemon(tmp_path, broker.url, decoder='tick = "100ms"', input='hold = "forever"') as daemon:
        client.publish("s/1", "b")
        beliefs(client, 3)
        daemon.kill()
        seen = len(beliefs(client, 3))
        daemon.start()
        estimates = wait_for(client, "estimate", seen + 5)
    expected = Model.load(tmp_path / "model.toml").filter(["b"] * (estimates[-1]["step"] + 1))[:, 0]
    steps = [each["step"] for each in estimates]
    assert steps == sorted(set(steps))
    assert [each["probabilities"]["s0"] for each in estimates] == expected[steps].tolist()


def test_readings_that_the_broker_dropped_are_counted(tmp_path):
    with Mosquitto(max_queued_messages=20) as broker, Daemon(tmp_path, broker.url) as daemon:
        client = broker.client("streamhmm/#")
        for count in range(20):
            client.publish("s/1", "a")
            beliefs(client, count + 1)
        daemon.stop()
        for _ in range(100):
            client.publish("s/1", "a")
        daemon.start()
        beliefs(client, 40)
        client.publish("s/1", "b")
        (warning,) = daemon.wait_for("max_queued_messages")
        assert warning["dropped"] == 80


def test_a_password_from_the_environment_and_a_refused_one(tmp_path):
    with Mosquitto(users={"hmm": "right-secret"}) as broker:

        def daemon(password):
            environment = {"STREAMHMM_BROKER__PASSWORD": password}
            return Daemon(tmp_path, broker.url, broker='username = "hmm"', environment=environment)

        with daemon("right-secret") as accepted:
            assert "secret" not in accepted.log
        refused = daemon("wrong-secret").start(wait=False)
        assert refused.process.wait(60) == 2
        assert "password" in refused.log
        assert "secret" not in refused.log
    assert not any(b"secret" in path.read_bytes() for path in (tmp_path / "state").iterdir())


def test_a_second_daemon_on_the_same_folder_is_refused(tmp_path, broker):
    with Daemon(tmp_path, broker.url) as daemon:
        command = [sys.executable, "-m", "streamhmm", "run", daemon.config]
        second = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (second.returncode, "in use by another daemon" in second.stderr) == (2, True)
        assert not daemon.events("no connection")


def test_the_embedded_broker(tmp_path):
    port = free_port()
    with (
        Daemon(tmp_path, f"mqtt://127.0.0.1:{port}", broker="embedded = true") as daemon,
        Client(port, "streamhmm/#") as client,
    ):
        client.publish("s/1", "a")
        assert beliefs(client, 1) == ABB[:1]
        assert daemon.stop() == 0


def test_systemd_hears_that_we_are_ready_and_alive(tmp_path, broker):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := f"\0streamhmm-test-{broker.port}")
        systemd.settimeout(30)
        environment = {"NOTIFY_SOCKET": "@" + address[1:], "WATCHDOG_USEC": "300000"}
        with Daemon(tmp_path, broker.url, environment=environment):
            eventually(lambda: systemd.recv(200) == b"READY=1")
            assert [systemd.recv(200)[:10] for _ in range(2)] == [b"WATCHDOG=1"] * 2


def test_the_office_gives_the_path_and_likelihood_of_hmmlearn(tmp_path, broker):
    table, text = datasets.office("test"), (ROOT / "config/models/office.toml").read_text()
    config = '[service]\nhttp = false\n[decoders.d]\nmodel = "model.toml"\n' + "".join(
        f'inputs.{name} = {{ topic = "s/{{stream}}", field = "{name}" }}\n'
        for name in datasets.OFFICE_INPUTS
    )
    client = broker.client("streamhmm/#")
    with Daemon(tmp_path, broker.url, config, text):
        for row in table[datasets.OFFICE_INPUTS].to_dict("records"):
            client.publish("s/1", json.dumps(row), wait=False)
        path, estimates = whole_path(client), wait_for(client, "estimate", len(table))

    model = Model.load(tmp_path / "model.toml")
    peer = hmm.GaussianHMM(2, covariance_type="tied")
    peer.startprob_, peer.transmat_ = model.initial, model.transitions
    air = tomllib.loads(text)["emissions"]["air"]
    peer.means_, peer.covars_ = np.array(list(air["mean"].values())), np.array(air["covariance"])
    values = table[datasets.OFFICE_INPUTS].to_numpy()
    assert path == [model.states[state] for state in peer.predict(values)]
    assert estimates[-1]["log_likelihood"] == pytest.approx(peer.score(values), rel=1e-12)
    occupied = [each["state"] == "occupied" for each in estimates]
    assert np.mean(occupied == table["Occupancy"]) >= 0.977
