import json
import os
import signal

import pytest

from tests.support.brokers import Mosquitto, free_port
from tests.support.commands import refusal, running, write_config
from tests.support.daemons import Daemon, eventually

CONFIG = """
[decoders.d]
model = "not-written-yet.toml"
tick = "1s"
[decoders.d.inputs.x]
topic = "s/+/x"
hold = "1m"
exclude = "s/bridge/#"
availability_topic = "s/1/+"
"""


@pytest.fixture
def broker():
    with Mosquitto() as mosquitto:
        yield mosquitto


def lines(text):
    return [(line["topic"], line["payload"]) for line in map(json.loads, text.splitlines())]


def test_only_what_the_config_takes_is_recorded(tmp_path, broker):
    config, device = write_config(tmp_path, broker.url, CONFIG), broker.client()
    device.publish("s/2/x", "old", retain=True)
    with running(tmp_path, "record", config, "--count", 4) as record:
        record.wait_for("listening")
        # The two filters overlap, so the subscription is wider than either.
        for topic in ("s/2/other", "s/bridge/x", "s/3/x", "s/1/up", "streamhmm/d/1/command"):
            device.publish(topic, "é")
        assert record.finish() == 0
    assert lines(record.stdout) == [
        ("s/2/x", "old"),
        ("s/3/x", "é"),
        ("s/1/up", "é"),
        ("streamhmm/d/1/command", "é"),
    ]
    assert [json.loads(line)["retain"] for line in record.stdout.splitlines()] == [1, 0, 0, 0]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_beside_a_daemon_with_no_config(tmp_path, broker, stop):
    user = broker.client("streamhmm/#")
    with (
        Daemon(tmp_path / "daemon", broker.url) as daemon,
        running(tmp_path, "record", "--topic", "#", "--broker", broker.url) as record,
    ):
        record.wait_for("listening")
        user.publish("s/1", "a")
        user.wait_for(lambda _: user.on("streamhmm/d/1/state"))
        user.publish("last", "b")
        record.wait_for("last")  # so each line is flushed
        assert record.finish(stop) == 0
        assert not daemon.events("no connection")
    assert lines(record.stdout) == [("s/1", "a"), ("last", "b")]
    assert record.stderr.endswith("Recorded 2 messages.\n")


def test_it_outlasts_an_outage_and_continues_a_file(tmp_path, broker):
    file = tmp_path / "recording"
    file.write_text('{"tst": 1, "topic": "s/1", "payload": "a"}\n')
    with running(tmp_path, "record", write_config(tmp_path, broker.url), "-o", file) as record:
        record.wait_for("listening")
        broker.restart()
        record.wait_for("listening", 2)
        broker.client().publish("s/1", "b")
        eventually(lambda: len(lines(file.read_text())) == 2)
    assert lines(file.read_text()) == [("s/1", "a"), ("s/1", "b")]
    assert "No connection" in record.stderr


def test_a_login_from_the_environment_stays_secret(tmp_path):
    with Mosquitto(users={"me": "hunter2"}) as broker:
        for password, status in (("hunter2", 0), ("hunter3", 2)):
            login = {"STREAMHMM_BROKER__USERNAME": "me", "STREAMHMM_BROKER__PASSWORD": password}
            arguments = "--topic", "#", "--broker", broker.url, "--seconds", 1.5
            with running(tmp_path, "record", *arguments, env=os.environ | login) as record:
                assert record.finish() == status
            assert "hunter" not in record.stderr


def test_mistakes(tmp_path):
    config = write_config(tmp_path, f"mqtt://127.0.0.1:{free_port()}")
    assert "give a CONFIG" in refusal("record")
    assert "--topic: the topic 'a/#/b'" in refusal("record", "--topic", "a/#/b")
    assert "--broker: url must start" in refusal("record", "--topic", "a", "--broker", "host")
    assert "above 0" in refusal("record", config, "--seconds", "nan")
    with running(tmp_path, "record", config, "-o", config) as record:
        assert record.finish() == 2
    assert "is not a whole recording" in record.stderr
    with running(tmp_path, "record", config, "--seconds", 0.5) as record:
        assert record.finish() == 2
    assert "Connection refused" in record.stderr.splitlines()[-1]
