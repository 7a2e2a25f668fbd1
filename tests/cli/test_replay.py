import json
import signal

import numpy as np
import pytest

from streamhmm import Model
from tests.support.brokers import Mosquitto, free_port
from tests.support.commands import recording, refusal, running, shipped, write_config
from tests.support.daemons import Daemon, eventually
from tests.support.datasets import OFFICE_INPUTS, office
from tests.support.engines import GAUSSIANS, joined_path
from tests.support.needs import shared

TWO_INPUTS = GAUSSIANS + '[emissions.y]\nfamily = "gaussian"\nmean = [0, 10]\nstd = [1, 1]\n'


@pytest.fixture
def broker():
    with Mosquitto() as mosquitto:
        yield mosquitto


def replay(folder, config, text, *flags, status=0):
    (folder / "file").write_text(text)
    with running(folder, "replay", config, folder / "file", *flags) as process:
        assert process.finish() == status, process.stderr
    return process.stderr


def published(folder, broker, text, *flags, **config):
    listener = broker.client("#")
    replay(folder, write_config(folder, broker.url, **config), text, *flags)
    listener.publish("done", "")
    listener.wait_for(lambda _: listener.on("done"))
    assert all(message.qos == 1 for message in listener.messages)
    return [(message.topic, message.payload.decode()) for message in listener.messages[:-1]]


def ended(listener, count=1):
    def paths():
        return [message.json for message in listener.on("streamhmm/+/+/path")]

    listener.wait_for(lambda _: sum(path["reason"] == "ended" for path in paths()) >= count, 60)
    return joined_path(paths())


def test_the_office_file_through_a_default_mosquitto_twice(tmp_path, broker):
    text = shipped("office.toml").read_text().partition("[decoders.office]")[2]
    text = "[service]\nhttp = false\n[decoders.office]" + text.replace("models/office", "model")
    model, listener = shipped("models/office.toml"), broker.client("streamhmm/+/+/path")
    file = shared("data/occupancy/datatest.txt").read_text()
    # Under 3.1.1 only 20 messages are in flight, and 1,000 queued.
    with Daemon(tmp_path, broker.url, text, model.read_text(), 'protocol = "3.1.1"') as daemon:
        for _ in range(2):
            said = replay(tmp_path, daemon.config, file, "--end")
            assert said.startswith("Published 2,665 messages") and "daemon" not in said
        episodes = ended(listener, 2)
    best = Model.load(model).viterbi(office("test")[OFFICE_INPUTS]).states
    assert list(episodes.values()) == [np.array(["empty", "occupied"])[best].tolist()] * 2


def test_a_stalled_daemon_holds_the_replay_back(tmp_path, broker):
    inputs, paths = broker.client("s/#"), broker.client("streamhmm/+/+/path")
    (tmp_path / "file").write_text("x\n" + "a\nb\n" * 1500)
    settings = {"input": 'field = "v"\nid_field = "n"', "decoder": 'estimates = "off"'}
    with Daemon(tmp_path, broker.url, broker='protocol = "3.1.1"', **settings) as daemon:
        daemon.process.send_signal(signal.SIGSTOP)
        with running(tmp_path, "replay", daemon.config, tmp_path / "file", "--end") as process:
            eventually(lambda: len(inputs.messages) >= 800)
            with pytest.raises(Exception, match="timed out"):
                process.process.wait(1)
            assert len(inputs.messages) == 800
            daemon.process.send_signal(signal.SIGCONT)
            assert process.finish() == 0
        replay(tmp_path, daemon.config, "x\na\nb\n", "--end")
        assert [len(path) for path in ended(paths, 2).values()] == [3000, 2]


def test_the_first_try_needs_no_other_program(tmp_path):
    text = shipped("seaweed.toml").read_text().replace("1883", str(free_port()))
    config = tmp_path / "seaweed.toml"
    config.write_text(text.replace("[service]", "[service]\nhttp = false"))
    (tmp_path / "models").symlink_to(shipped("models"))
    assert "start `streamhmm run` first" in replay(tmp_path, config, "dry\n", status=2)
    with running(tmp_path / "run", "run", config) as daemon:
        daemon.wait_for("ready")
        with running(tmp_path / "watch", "watch", config) as watch:
            watch.wait_for("listening")
            said = replay(tmp_path, config, "dry\n" * 900 + "damp\nsoggy\n")
            watch.wait_for("rainy")
    assert said.startswith("Published 902 messages") and "daemon" not in said


def test_bare_payloads_wildcards_and_missing_cells(tmp_path, broker):
    table = "Stream;X\nn/1;A\nn/1;\n2;b\n"
    assert published(tmp_path, broker, table, "--end", topic="s/+/{stream}/#") == [
        ("s/replay/n%2F1/replay", "a"),
        ("s/replay/n%2F1/replay", "[null]"),
        ("s/replay/2/replay", "b"),
        ("streamhmm/d/n%2F1/command", "end"),
        ("streamhmm/d/2/command", "end"),
    ]


def test_inputs_that_share_a_topic_share_a_message(tmp_path, broker):
    config = """
    [decoders.d]
    model = "model.toml"
    [decoders.d.inputs.x]
    topic = "events"
    field = "data.pm2"
    time_field = "at"
    timezone = "Europe/Berlin"
    stream_field = ["model", "id"]
    where = { model = "X" }
    [decoders.d.inputs.y]
    topic = "events"
    field = "data.pm2.5"
    """
    table = "time,id,PM2,y\n2026-01-05 10:00,7,1.5,\n"
    event, end = published(tmp_path, broker, table, "--end", config=config, model=TWO_INPUTS)
    assert json.loads(event[1]) == {
        "at": "2026-01-05T09:00:00Z",
        "model": "X",
        "id": "7",
        "data": {"pm2": 1.5, "pm2.5": None},
    }
    assert end == ("streamhmm/d/X-7/command", "end")


def test_on_a_clock_an_empty_cell_is_no_news(tmp_path, broker):
    config = '[decoders.d]\nmodel = "model.toml"\ntick = "10ms"\n' + "".join(
        f'[decoders.d.inputs.{name}]\ntopic = "t/{{stream}}"\nfield = "v"\nhold = "1m"\n'
        f'where = {{ kind = "{name}" }}\n'
        for name in "xy"
    )
    table, flags = "x,y\n1,2\n,nan\n", ("--stream-name", "lab")
    assert published(tmp_path, broker, table, *flags, config=config, model=TWO_INPUTS) == [
        ("t/lab", '{"kind":"x","v":1}'),
        ("t/lab", '{"kind":"y","v":2}'),
        ("t/lab", '{"kind":"y","v":null}'),
    ]
    assert "steps by the clock and an input has no time_field" in (tmp_path / "stderr").read_text()
    assert "Warning" not in replay(tmp_path, tmp_path / "service.toml", table, "--speed", 1)


def test_a_recording_gives_only_what_the_daemon_would_take(tmp_path, broker):
    text = recording(
        [
            (1, "s/1", "a", True),
            (2, "s/1/set", "ON"),
            (3, "streamhmm/d/1/state", "{}"),
            (4, "s/1", "a", True),
            (5, "streamhmm/d/1/command", "end", True),
            (6, "s/1", "a"),
            (7, "streamhmm/d/1/command", "end"),
        ]
    )
    sent = published(tmp_path, broker, text, "--speed", 100)
    assert sent == [("s/1", "a"), ("s/1", "a"), ("streamhmm/d/1/command", "end")]


def test_speed_waits_and_a_lost_broker_is_a_failure(tmp_path, broker):
    listener, config = broker.client("s/#"), write_config(tmp_path, broker.url)
    (tmp_path / "file").write_text(recording([(0, "s/1", "a"), (1, "s/1", "b"), (1e6, "s/1", "a")]))
    with running(tmp_path, "replay", config, tmp_path / "file", "--speed", 10) as process:
        listener.wait_for(lambda got: len(got) == 2)
        broker.stop()
        assert process.finish() == 1
    assert "at most 2 of 3 messages went out" in process.stderr


@pytest.mark.parametrize(
    ("text", "flags", "settings", "cause"),
    [
        ("x\na\nz\n", [], {}, "line 3, column 'x': unknown symbol 'z'"),
        ("x\na\n", ["--decoder", "e"], {}, "has no decoder 'e'"),
        ("stream,x\n1,a\n2,b\n", [], {"topic": "s"}, "has one stream only"),
        ("stream,x\n1,a\n", ["--stream-name", "n"], {}, "names its streams in a column"),
        ("x\na\n", [], {"input": 'exclude = "s/default"'}, "excludes 's/default'"),
        (recording([(1, "other", "a")]), [], {}, "has nothing for s/{stream}"),
        (recording([(1, "s/1", "a")]), ["--time", "t"], {}, "is a recording"),
    ],
)
def test_a_mistake_is_found_before_connecting(tmp_path, text, flags, settings, cause):
    config = write_config(tmp_path, f"mqtt://127.0.0.1:{free_port()}", **settings)
    assert cause in refusal("replay", config, "-", *flags, input=text)
