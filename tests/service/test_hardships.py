"""The daemon with a full disk, too much to do, a guarded broker, or ill-timed signals."""

import os
import resource
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

from benchmarks.daemon import megabytes
from tests.support import daemons
from tests.support.brokers import Mosquitto, free_port
from tests.support.daemons import eventually
from tests.support.engines import payloads
from tests.support.forks import Daemon
from tests.support.traffic import MODEL, Traffic


@pytest.fixture
def broker():
    with Mosquitto() as running:
        yield running


def limit_files(daemon, size):
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def health(port):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://127.0.0.1:{port}/healthz", timeout=30) as response:
            return response.status
    except urllib.error.HTTPError as error:
        with error:
            return error.code


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_full_disk_stops_acknowledgements_until_there_is_room(tmp_path, protocol):
    port = free_port()
    settings = {"broker": f'protocol = "{protocol}"', "service": f'http = "127.0.0.1:{port}"'}
    with (
        Mosquitto("log_type all") as broker,
        Daemon(tmp_path, broker.url, model=MODEL, **settings) as daemon,
    ):

        def acknowledged():
            return broker.log.count("Received PUBACK from streamhmm-") - 1  # our own marker

        traffic = Traffic(broker)
        traffic.send(10)
        eventually(lambda: acknowledged() == 300)
        limit_files(daemon, 4096)
        traffic.send(10)
        daemon.wait_for("cannot write the store")
        time.sleep(0.7)  # for another attempt
        assert (health(port), acknowledged()) == (503, 300)

        limit_files(daemon, resource.RLIM_INFINITY)
        eventually(lambda: acknowledged() == 600)
        assert health(port) == 200

        limit_files(daemon, 4096)
        traffic.send(10)
        daemon.wait_for("cannot write the store", 2)
        assert daemon.stop() == 0
        daemon.start()
        traffic.verify()


def test_a_start_on_a_full_disk_waits_for_room(tmp_path, broker):
    port = free_port()
    with Daemon(tmp_path, broker.url, model=MODEL, service=f'http = "127.0.0.1:{port}"') as daemon:
        traffic = Traffic(broker)
        traffic.send(5)
        daemon.stop()
        traffic.send(5)
        daemon.start(wait=False, largest_file=4096).wait_for("cannot write the store")
        assert health(port) == 503
        limit_files(daemon, resource.RLIM_INFINITY)
        traffic.verify()
        assert health(port) == 200


def test_a_log_that_cannot_be_written_costs_only_its_lines(tmp_path, broker):
    client, config = broker.client("streamhmm/#"), Daemon(tmp_path, broker.url).config
    gone, pipe = os.pipe()
    os.close(gone)
    with subprocess.Popen([sys.executable, "-m", "streamhmm", "run", config], stderr=pipe) as run:
        os.close(pipe)
        try:
            client.wait_for(list, 60)
            for payload in ("a", "z", "b"):
                client.publish("s/1", payload)
            client.wait_for(lambda got: len(payloads(got, "estimate")) == 2)
            run.terminate()
            assert run.wait(30) == 0
        finally:
            run.kill()


def test_a_disk_that_fills_again_and_again_under_load(tmp_path, broker):
    with Daemon(tmp_path, broker.url, model=MODEL, service='idle_after = "20ms"') as daemon:
        traffic, log = Traffic(broker), tmp_path / "state/streamhmm.db-wal"
        with traffic.flowing():
            for count in range(1, 5):
                # The limit cuts a page short, in whichever write reaches it.
                limit_files(daemon, min(log.stat().st_size + 9000 * count, 3_000_000))
                daemon.wait_for("cannot write the store", count)
                limit_files(daemon, resource.RLIM_INFINITY)
                daemon.wait_for("written again", count)
        daemon.kill()
        daemon.start()
        traffic.verify()


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_backlog_waits_at_the_broker_and_not_in_our_memory(tmp_path, broker, protocol):
    client, count = broker.client("streamhmm/d/1/estimate"), 3000
    with Daemon(tmp_path, broker.url, broker=f'protocol = "{protocol}"') as daemon:
        before = megabytes(daemon.process, peak=True)
        daemon.process.send_signal(signal.SIGSTOP)
        for number in range(1, count + 1):
            client.publish("s/1", "a".ljust(40_000), wait=number % 100 == 0)
        daemon.process.send_signal(signal.SIGCONT)
        client.wait_for(lambda got: len(got) == count)
        assert megabytes(daemon.process, peak=True) - before < 50  # of 120 that were waiting
    assert payloads(client.messages, "estimate")[-1]["step"] == count - 1


@pytest.mark.parametrize("way", ["password_file", "client_certificates", "websockets"])
def test_each_way_in(tmp_path, way):
    login = {"username": "hmm", "password": "secret"} if way == "password_file" else {}
    options = {"users": {"hmm": "secret"}} if login else {way: True}
    with Mosquitto(**options) as broker:
        (tmp_path / "password").write_text("secret\n")
        lines = ['username = "hmm"', 'password_file = "password"'] if login else []
        for key in ("ca_file", "cert_file", "key_file") if broker.certificates else ():
            lines.append(f'{key} = "{getattr(broker.certificates, key)}"')
        client = broker.client("streamhmm/d/1/estimate", **login)
        with Daemon(tmp_path, broker.url, broker="\n".join(lines)) as daemon:
            client.publish("s/1", "a")
            (estimate,) = client.wait_for(lambda got: payloads(got, "estimate"))
            assert estimate["probabilities"]["s0"] == pytest.approx(8 / 11)
            assert daemon.stop() == 0


def catches_sigterm(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("SigCgt:")[2].split()[0], 16) >> (signal.SIGTERM - 1) & 1


@pytest.mark.parametrize("delay", [0, 0.3, 0.6, 0.9])
def test_sigterm_during_start_up(tmp_path, broker, delay):
    daemon = daemons.Daemon(tmp_path, broker.url).start(wait=False)
    try:
        eventually(lambda: catches_sigterm(daemon.process))  # Python itself has started
        time.sleep(delay)
        assert daemon.stop() == 0
        assert "Traceback" not in daemon.log
    finally:
        daemon.kill()


def test_sighup_at_any_moment_from_start_up_to_exit(tmp_path, broker):
    client, daemon = broker.client("streamhmm/#"), daemons.Daemon(tmp_path, broker.url)

    def hang_up_until(done):
        eventually(lambda: daemon.process.send_signal(signal.SIGHUP) or done())

    daemon.start(wait=False)
    try:
        eventually(lambda: catches_sigterm(daemon.process))
        hang_up_until(lambda: daemon.events("ready"))
        client.publish("s/1", "a")
        hang_up_until(lambda: payloads(client.messages, "estimate"))
        daemon.process.terminate()
        hang_up_until(lambda: daemon.process.poll() is not None)
        assert (daemon.process.returncode, "Traceback" in daemon.log) == (0, False)
    finally:
        daemon.kill()


@contextmanager
def as_its_broker(folder):
    """A daemon and our end of its connection, just after its CONNECT."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        url = f"mqtt://127.0.0.1:{listener.getsockname()[1]}"
        daemon = Daemon(folder, url, broker='protocol = "3.1.1"').start(wait=False)
        try:
            with listener.accept()[0] as connection:
                connection.recv(1000)
                yield daemon, connection
        finally:
            daemon.kill()


def test_a_refused_subscription_ends_the_daemon_before_it_is_online(tmp_path):
    with as_its_broker(tmp_path) as (daemon, connection):
        connection.sendall(b"\x20\2\0\0")
        connection.sendall(b"\x90\4" + connection.recv(1000)[2:4] + b"\x80\x80")
        assert daemon.process.wait(30) == 2
        assert connection.recv(1000) == b""
    assert "refused the subscription" in daemon.log


@pytest.mark.parametrize("answer", [b"", b"\x20\2\0\0"], ids=["connecting", "subscribing"])
def test_sigterm_while_the_broker_does_not_answer(tmp_path, answer):
    with as_its_broker(tmp_path) as (daemon, connection):
        if answer:
            connection.sendall(answer)
            connection.recv(1000)
        daemon.process.terminate()
        assert daemon.process.wait(8) == 0  # sooner than any timeout of the link
