import io
import json
import signal

from rich.console import Console

from streamhmm.cli.views.board import line, table
from streamhmm.protocol.messages import Incoming
from streamhmm.protocol.topics import Topics
from streamhmm.tools.board import Board
from tests.support.brokers import Mosquitto
from tests.support.commands import on_terminal, running, write_config
from tests.support.daemons import Daemon
from tests.support.engines import Rig

TIME = "2026-01-05T10:00:00Z"


def state(name, step=0, **more):
    when = {"episode": 1, "step": step, "time": TIME}
    return json.dumps(when | {"state": name, "probability": 1} | more)


def told(board, kind, payload):
    news = board.take([Incoming(f"streamhmm/d/1/{kind}", payload.encode())])
    return [line(each).split("\t") for each in news]


def drawn(board):
    console = Console(file=io.StringIO(), width=100)
    console.print(table(board, "mqtt://broker", None, 24))
    return console.file.getvalue()


def test_piped_lines_follow_a_daemon(tmp_path):
    with Mosquitto() as broker, Daemon(tmp_path / "daemon", broker.url) as daemon:
        device = broker.client()
        with running(tmp_path, "watch", daemon.config) as watch:
            watch.wait_for("online")
            for payload in "abb":
                device.publish("s/1", payload)
            watch.wait_for("s1")
            device.publish("s/1", "z")
            watch.wait_for("error")
            daemon.stop()
            watch.wait_for("offline")
            assert watch.finish(signal.SIGINT) == 0
    online, first, second, error, offline = (x.split("\t") for x in watch.stdout.splitlines())
    assert (online, offline) == (["status", "online"], ["status", "offline"])
    assert [first[2:], second[2:]] == [["d", "1", "s0", "0.727"], ["d", "1", "s1", "0.589"]]
    assert error[3] == "s/1" and "unknown symbol" in error[4]


def test_names_and_payloads_stay_text(tmp_path):
    with Mosquitto() as broker:
        config, anyone = write_config(tmp_path, broker.url), broker.client()
        anyone.publish("streamhmm/d/[red]:smile:/state", state("\x1b]0;x\a\n[/b]"), retain=True)
        for name, junk in enumerate([b"\xff", "{", "[1]", "[" * 100_000, '{"state": 1}']):
            anyone.publish(f"streamhmm/d/{name}/state", junk, retain=True)
            anyone.publish(f"streamhmm/d/{name}/estimate", junk, retain=True)
        with running(tmp_path, "watch", config) as watch:
            watch.wait_for("smile")
        status, screen = on_terminal("watch", config, "--seconds", 1.5)
    assert watch.stdout == f"state\t{TIME}\td\t[red]:smile:\t\\x1b]0;x\\x07\\n[/b]\t1.000\n"
    assert status == 0 and "[red]:smile:" in screen and "\\x1b]0;x\\x07\\n[/b]" in screen
    assert "\a" not in screen


def test_the_table_shows_the_newest_estimate_and_the_path():
    rig = Rig(decoder="traceback_every = 1").send(*"aaaabbbbbaa")
    board = Board(Topics("streamhmm"), ["d"], 10)
    board.take([Incoming(message.topic, message.payload) for message in rig.published])
    row = drawn(board).splitlines()[4].split()
    assert row[:3] == ["d", "1", "s0"]
    assert row[4:] == [f"{rig.beliefs()[-1]:.2f}", "10", "s0", ">", "s1", ">", "(s0)"]


def test_a_hundred_thousand_streams_fit_on_a_screen():
    board, idle = Board(Topics("streamhmm"), ["d"], 100_000), state("idle").encode()
    board.take([Incoming(f"streamhmm/d/{n}/state", idle) for n in range(100_005)])
    board.take([Incoming("streamhmm/d/77/state", state("busy", 1).encode())])
    screen = drawn(board)
    assert len(screen.splitlines()) <= 24
    assert "99,999 d/idle, 1 d/busy" in screen and " 77 " in screen
    assert "of 100,000 streams" in screen


def test_an_offline_stream_says_so_and_its_state_is_past():
    board = Board(Topics("streamhmm"), ["d"], 10)
    assert told(board, "availability", "online") == []
    told(board, "state", state("running"))
    assert told(board, "availability", "offline") == [["availability", "d", "1", "offline"]]
    assert told(board, "availability", "offline") == told(board, "availability", "junk") == []
    _, totals, _, _, row, *_ = drawn(board).splitlines()
    assert (totals, row.split()) == ("1 d/offline", ["d", "1", "offline", "(was", "running)"])
    assert told(board, "availability", "online") == [["availability", "d", "1", "online"]]
    assert "1 d/running" in drawn(board) and "offline" not in drawn(board)
    told(board, "availability", "offline")
    assert told(board, "state", "") == told(board, "availability", "") == []
    assert not board.rows and not board.totals


def test_the_retained_state_of_an_offline_stream_is_told_only_when_it_is_back(tmp_path):
    with Mosquitto() as broker:
        daemon = broker.client()
        daemon.publish("streamhmm/d/1/state", state("running"), retain=True)
        daemon.publish("streamhmm/d/1/availability", "offline", retain=True)
        with running(tmp_path, "watch", write_config(tmp_path, broker.url)) as watch:
            watch.wait_for("offline")
            daemon.publish("streamhmm/d/1/availability", "online", retain=True)
            watch.wait_for("running")
    assert watch.stdout.splitlines() == [
        "availability\td\t1\toffline",
        "availability\td\t1\tonline",
        f"state\t{TIME}\td\t1\trunning\t1.000",
    ]


def test_an_approximate_state_is_marked():
    board = Board(Topics("streamhmm"), ["d"], 10)
    assert told(board, "state", state("idle", approximate=True))[0][-2:] == ["1.000", "approximate"]
    assert "about 2026-01-0" in drawn(board)
