"""An open store whose files are deleted, replaced or written over."""

import os
import shutil
from contextlib import closing

import pytest

from streamhmm.engine.stream_table import Activity, Record
from streamhmm.errors import InputError
from streamhmm.store.database import NotInPlace, Store

DATABASE = "streamhmm.db"


def filled(folder, filling, entries):
    """With streams in the database itself, and a journal in its log."""
    with closing(Store(folder)) as store:
        store.begin(0)
        store.put([Record("d", str(n), Activity(0), filling * 200) for n in range(100)])
        store.commit()
    store = Store(folder)
    for number in range(1, entries + 1):
        store.append(number, filling)
    return store


def contents(store):
    return {name: store.load("d", name) for name, _ in store.index("d")}, list(store.journal())


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def state(tmp_path):
    return tmp_path / "a state?"


@pytest.fixture
def store(state):
    with closing(filled(state, b"ours", 3)) as opened:
        yield opened


def check_whole(store, state):
    """It is locked, takes writes, and would outlive a kill."""
    store.keep_in_place()
    store.append(4, b"ours")
    with pytest.raises(InputError, match="in use"):
        Store(state)
    copy = shutil.copytree(state, state.with_name("copy"))
    with closing(Store(copy)) as reopened:
        streams, journal = contents(reopened)
    assert streams == {str(n): b"ours" * 200 for n in range(100)}
    assert journal == [(n, b"ours") for n in (1, 2, 3, 4)]


LOSSES = {
    "folder": shutil.rmtree,
    "moved": lambda state: state.rename(state.with_name("moved")),
    "all files": lambda state: [path.unlink() for path in list(state.iterdir())],
    "an empty file": lambda state: [(state / DATABASE).unlink(), (state / DATABASE).touch()],
    "only its time": lambda state: os.utime(state / DATABASE, (0, 0)),
} | {
    name: lambda state, name=name: (state / name).unlink()
    for name in (DATABASE, f"{DATABASE}-wal", f"{DATABASE}-shm", "lock")
}


@pytest.mark.parametrize("loss", LOSSES)
def test_it_is_written_again_whole_each_time(store, state, loss):
    LOSSES[loss](state)
    store.keep_in_place()
    shutil.rmtree(state.with_name("moved"), ignore_errors=True)
    LOSSES[loss](state)
    check_whole(store, state)


def test_another_store_is_left_alone_whether_in_use_or_not(store, state):
    shutil.rmtree(state)
    with closing(filled(state, b"theirs", 5)), pytest.raises(NotInPlace, match="in use"):
        store.keep_in_place()
    before = files(state)
    with pytest.raises(NotInPlace, match="another store is there"):
        store.keep_in_place()
    assert files(state) == before
    shutil.rmtree(state)
    check_whole(store, state)


def test_closing_leaves_the_log_of_a_store_that_took_its_place(store, state):
    shutil.rmtree(state)
    with closing(filled(state, b"theirs", 5)):
        before = files(state)
        store.close()
        assert files(state) == before


def test_a_file_in_place_of_the_folder(store, state):
    shutil.rmtree(state)
    state.write_text("theirs")
    with pytest.raises(NotInPlace):
        store.keep_in_place()
    assert state.read_text() == "theirs"
    state.unlink()
    check_whole(store, state)


def test_writes_by_a_daemon_that_got_past_a_deleted_lock_are_noticed(store, state):
    (state / "lock").unlink()
    with closing(Store(state)) as second:
        second.append(4, b"theirs")
    with pytest.raises(NotInPlace, match="no longer holds what we wrote"):
        store.keep_in_place()


def test_a_database_that_was_written_over_is_neither_used_nor_copied(store, state):
    (state / DATABASE).write_bytes(bytes(4096))
    os.utime(state / DATABASE, (0, 0))  # a file's time is too coarse for so quick a test
    for _ in range(2):
        with pytest.raises(NotInPlace, match="no longer holds what we wrote"):
            store.keep_in_place()
        (state / DATABASE).unlink(missing_ok=True)
