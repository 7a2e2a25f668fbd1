"""`state_dir`, or a file in it, is deleted or replaced under a running daemon."""

import resource
import shutil
import sqlite3
from contextlib import closing

import pytest

from streamhmm.errors import InputError
from streamhmm.store.database import Store
from tests.service.test_hardships import health
from tests.support.brokers import Mosquitto, free_port
from tests.support.daemons import eventually
from tests.support.forks import Daemon
from tests.support.pages import ANY_PORT, port_of
from tests.support.traffic import MODEL, Traffic

WROTE, CANNOT = "wrote it again", "cannot write the store"


@pytest.fixture
def broker():
    with Mosquitto("log_type all") as running:
        yield running


def acknowledged(broker):
    return broker.log.count("Received PUBACK from streamhmm-") - 1  # our own marker


def remove(state):
    """In one step, so that the daemon cannot write into a folder that is being emptied."""
    shutil.rmtree(state.rename(state.with_name("removed")))


def test_the_store_is_written_again_before_a_reading_is_acknowledged(tmp_path, broker):
    with Daemon(tmp_path, broker.url, model=MODEL) as daemon:
        traffic = Traffic(broker)
        traffic.send(5)
        eventually(lambda: acknowledged(broker) == 150)
        remove(tmp_path / "state")
        traffic.send()
        eventually(lambda: acknowledged(broker) > 150)
        daemon.kill()
        assert daemon.events(WROTE)
        daemon.start()
        traffic.verify()


def test_idle_streams_are_written_again_with_no_traffic_and_no_broker(tmp_path, broker):
    with Daemon(tmp_path, broker.url, model=MODEL) as daemon:
        traffic = Traffic(broker)
        traffic.send(5)
        eventually(lambda: acknowledged(broker) == 150)
        daemon.stop()  # so the next one has its streams only in the store
        away = Daemon(tmp_path, f"mqtt://127.0.0.1:{free_port()}", model=MODEL).start(wait=False)
        try:
            away.wait_for("no connection")
            remove(tmp_path / "state")
            away.wait_for(WROTE)
            with pytest.raises(InputError, match="in use by another daemon"):
                Store(tmp_path / "state")
        finally:
            away.kill()
        daemon.write(model=MODEL)
        daemon.start()
        traffic.send(5)
        traffic.verify()


def test_readings_wait_while_it_cannot_be_written_again(tmp_path, broker):
    with Daemon(tmp_path, broker.url, model=MODEL, service=ANY_PORT) as daemon:

        def limit_files(size):
            limits = size, resource.RLIM_INFINITY
            resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, limits)

        traffic = Traffic(broker)
        traffic.send(5)
        eventually(lambda: acknowledged(broker) == 150)
        limit_files(4096)
        remove(tmp_path / "state")
        traffic.send(5)
        daemon.wait_for(CANNOT)
        assert (health(port_of(daemon)), acknowledged(broker)) == (503, 150)
        limit_files(resource.RLIM_INFINITY)
        eventually(lambda: acknowledged(broker) == 300)
        assert health(port_of(daemon)) == 200
        daemon.kill()
        daemon.start()
        traffic.verify()


def test_a_stop_leaves_another_store_as_it_was_put_there(tmp_path, broker):
    with closing(Store(tmp_path / "other")) as other:
        other.set_note("owner", b"other")
    theirs = (tmp_path / "other/streamhmm.db").read_bytes()
    with Daemon(tmp_path, broker.url) as daemon:
        (tmp_path / "other/streamhmm.db").replace(path := tmp_path / "state/streamhmm.db")
        assert "another store is there" in daemon.wait_for(CANNOT)[0]["cause"]
        assert daemon.stop() == 0
    with closing(sqlite3.connect(path)) as db:  # which would apply any log beside it
        assert db.execute("SELECT name FROM notes").fetchall() == [("owner",)]
    assert path.read_bytes() == theirs
