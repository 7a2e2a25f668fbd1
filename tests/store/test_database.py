"""A store that cannot be trusted is refused with advice, and left as it is."""

import random
import shutil
import sqlite3
from contextlib import closing

import pytest
from structlog.testing import capture_logs

from streamhmm.engine.stream_table import Activity, Record
from streamhmm.errors import InputError
from streamhmm.store.database import FILE_NAME, FORMAT_VERSION, Store
from streamhmm.store.high_water_mark import HighWaterMark
from tests.support.brokers import free_port
from tests.support.forks import Daemon

LOG_NAME = f"{FILE_NAME}-wal"


def contents(store):
    streams = [(name, status, store.load("d", name)) for name, status in store.index("d")]
    return store.note("checkpoint"), store.covered, sorted(streams), list(store.journal())


@pytest.fixture
def killed(tmp_path):
    """A folder as a kill leaves it, with a checkpoint in the database and a journal in its log."""
    chance, folder = random.Random(0), tmp_path / "state"
    with closing(Store(folder)) as store:
        store.begin(7)
        store.put([Record("d", str(n), Activity(n % 3), chance.randbytes(200)) for n in range(100)])
        store.set_note("checkpoint", chance.randbytes(100))
        store.commit()
    with closing(Store(folder)) as store:
        for number in range(8, 20):
            store.append(number, chance.randbytes(1000))
        files, expected = stored_bytes(folder), contents(store)
    put_back(folder, files)
    return folder, expected


def stored_bytes(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "lock"}


def put_back(folder, files):
    """In place, which makes it the same store and not a copy."""
    for name, data in files.items():
        (folder / name).write_bytes(data)


def refusal(folder):
    before = stored_bytes(folder)
    with pytest.raises(InputError) as raised:
        Store(folder)
    assert stored_bytes(folder) == before
    return str(raised.value)


def flipped(data, at, mask=0xFF):
    return data[:at] + bytes([data[at] ^ mask]) + data[at + 1 :]


DAMAGE = {
    "emptied": lambda data: b"",
    "halved": lambda data: data[: len(data) // 2],
    "shortened": lambda data: data[:-5000],
    "garbage": lambda data: random.Random(0).randbytes(len(data)),
    "flipped": lambda data: flipped(data, len(data) - 100),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", [FILE_NAME, LOG_NAME])
def test_damage_is_refused(killed, name, damage):
    folder, _ = killed
    (folder / name).write_bytes(DAMAGE[damage]((folder / name).read_bytes()))
    message = refusal(folder)
    assert "is damaged" in message
    assert "backup" in message


@pytest.mark.parametrize("name", [FILE_NAME, LOG_NAME])
def test_any_flipped_bit_is_refused_or_harmless(killed, name):
    (folder, expected), chance = killed, random.Random(1)
    files = stored_bytes(folder)
    data = files[name]
    for at in [*range(0, 100, 3), *range(3700, 4096, 7), *chance.sample(range(len(data)), 100)]:
        put_back(folder, files | {name: flipped(data, at, 1 << chance.randrange(8))})
        before = stored_bytes(folder)
        try:
            store = Store(folder)
        except InputError:
            assert stored_bytes(folder) == before, at
        else:
            with closing(store):
                assert contents(store) == expected, at


def test_a_lost_log_is_refused_until_the_loss_is_accepted(killed):
    folder, (*checkpoint, _) = killed
    (folder / LOG_NAME).unlink()
    assert f"delete {folder / 'last-entry'}" in refusal(folder)
    (folder / "last-entry").unlink()
    with closing(Store(folder)) as store:
        assert contents(store) == (*checkpoint, [])


def test_a_write_torn_by_a_power_cut_is_no_damage(killed):
    folder, (*checkpoint, journal) = killed
    (folder / LOG_NAME).write_bytes((folder / LOG_NAME).read_bytes()[:-100])
    HighWaterMark(folder / "last-entry", journal[-2][0]).close()
    with closing(Store(folder)) as store:
        assert contents(store) == (*checkpoint, journal[:-1])


@pytest.mark.parametrize("left", [b"", bytes(4), bytes(20), b"\xff" * 20, b"another file" * 400])
def test_a_high_water_mark_garbled_by_a_power_cut_is_no_damage(killed, left):
    folder, expected = killed
    (folder / "last-entry").write_bytes(left)
    with closing(Store(folder)) as store:
        assert contents(store) == expected


def test_a_copy_of_a_running_store_opens_as_it_was_at_some_moment(killed, tmp_path):
    folder, expected = killed
    with closing(Store(folder)) as store:
        copy = shutil.copytree(folder, tmp_path / "copy")
        store.append(20, b"written while the files were being copied")
        shutil.copy(folder / "last-entry", copy)
    for warnings in (1, 0):
        with capture_logs() as events, closing(Store(copy)) as store:
            assert (contents(store), len(events)) == (expected, warnings)


def test_a_copy_without_its_log_is_refused(killed, tmp_path):
    copy = shutil.copytree(killed[0], tmp_path / "copy", ignore=shutil.ignore_patterns("*-wal"))
    assert "last 12 writes are missing" in refusal(copy)


def test_the_database_alone_is_enough_after_a_clean_stop(killed, tmp_path):
    Store(killed[0]).close()
    shutil.copy(killed[0] / FILE_NAME, tmp_path)
    with closing(Store(tmp_path)) as store:
        assert contents(store) == killed[1]


@pytest.mark.parametrize("spared", [None, FILE_NAME])
def test_garbage_over_every_file_is_refused(killed, spared):
    files = {name: DAMAGE["garbage"](data) for name, data in stored_bytes(killed[0]).items()}
    files.pop(spared, None)
    put_back(killed[0], files)
    assert "is damaged" in refusal(killed[0])


def test_deleting_the_database_starts_afresh(killed):
    folder, _ = killed
    (folder / FILE_NAME).unlink()
    for _ in range(2):
        with closing(Store(folder)) as store:
            assert contents(store) == (None, 0, [], [])


def execute(folder, statement):
    with closing(sqlite3.connect(folder / FILE_NAME, isolation_level=None)) as db:
        db.execute(statement)


def test_a_foreign_database_is_refused(tmp_path):
    execute(tmp_path, "CREATE TABLE recipes (name)")
    assert "another program's" in refusal(tmp_path)


def test_a_newer_store_is_refused(killed):
    execute(killed[0], f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    assert "upgrade" in refusal(killed[0])


def test_a_version_that_never_was_is_refused(killed):
    execute(killed[0], "PRAGMA user_version = 0")
    assert "no format version 0" in refusal(killed[0])


def test_a_gap_in_the_journal_is_refused(killed):
    execute(killed[0], "DELETE FROM journal WHERE number = 10")
    assert "gap" in refusal(killed[0])


def test_the_daemon_exits_with_the_advice(killed, tmp_path):
    (killed[0] / FILE_NAME).write_bytes(b"not a database" * 1000)
    daemon = Daemon(tmp_path, f"mqtt://127.0.0.1:{free_port()}").start(wait=False)
    try:
        assert daemon.process.wait(60) == 2
    finally:
        daemon.kill()
    assert "is damaged" in daemon.log
    assert "Traceback" not in daemon.log
