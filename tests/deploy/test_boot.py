"""The unit's start: neither an absent broker nor absent network time holds up a boot."""

import re
import shlex
import socket
import subprocess
from contextlib import suppress

import pytest

from tests.support.brokers import Mosquitto, free_port
from tests.support.daemons import eventually
from tests.support.forks import Daemon
from tests.support.needs import ROOT

UNIT = (ROOT / "deploy/streamhmm.service").read_text().replace("\\\n", " ")


@pytest.fixture
def systemd():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("")  # a free abstract address
        listener.settimeout(60)
        yield listener


def started(folder, url, systemd):
    environment = {"NOTIFY_SOCKET": "@" + systemd.getsockname()[1:].decode()}
    return Daemon(folder, url, environment=environment).start(wait=False)


def test_the_start_ends_without_a_broker_and_the_status_says_so(tmp_path, systemd):
    daemon = started(tmp_path, f"mqtt://127.0.0.1:{free_port()}", systemd)
    try:
        eventually(lambda: systemd.recv(500) == b"READY=1")
        assert systemd.recv(500).startswith(b"WATCHDOG=1\nSTATUS=waiting for the broker: ")
    finally:
        daemon.kill()


def test_a_refused_login_fails_the_start(tmp_path, systemd):
    with Mosquitto(users={"hmm": "secret"}) as broker:
        daemon = started(tmp_path, broker.url, systemd)
        try:
            assert daemon.process.wait(60) == 2
        finally:
            daemon.kill()
    systemd.setblocking(False)
    with suppress(BlockingIOError):
        while True:
            assert systemd.recv(500).startswith(b"STATUS=")


@pytest.mark.parametrize(
    ("made", "uptime", "waits"),
    [("timesync", 87, 3), ("timesync", 5000, 0), ("timesync/synchronized", 5, 0), ("other", 5, 0)],
)
def test_the_wait_for_network_time_is_bounded(tmp_path, made, uptime, waits):
    assert not re.search(r"^[^#].*time-(wait-)?sync", UNIT, re.MULTILINE)
    (tmp_path / made).mkdir(parents=True)
    (tmp_path / "uptime").write_text(f"{uptime}.25 1.00\n")
    line = re.search(r"^ExecStartPre=-(.*)", UNIT, re.MULTILINE)[1].replace("$$", "$")
    *shell, script = shlex.split(re.sub("/run/systemd/|/proc/", "", line))
    sleep = f'now={uptime}; sleep() {{ now=$((now + $1)); echo "$now.25 1.00" | tee uptime; }}; '
    done = subprocess.run([*shell, sleep + script], cwd=tmp_path, capture_output=True, timeout=60)
    assert (done.returncode, done.stderr, len(done.stdout.splitlines())) == (0, b"", waits)
