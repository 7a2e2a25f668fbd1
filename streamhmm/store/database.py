"""The SQLite file in `state_dir`: a checkpoint of every stream, and a journal since then."""

import errno
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from zlib import crc32

import msgspec
import structlog

from streamhmm.engine.stream_table import Record
from streamhmm.errors import InputError
from streamhmm.migrations import format_1
from streamhmm.runner.journal import FORMAT_VERSION
from streamhmm.store.folder import FILE_NAME, Folder
from streamhmm.store.high_water_mark import HighWaterMark, read_mark

log = structlog.get_logger()

_MARK_NAME = "last-entry"

_APPLICATION_ID = int.from_bytes(b"sHMM")
# SQLite's two magic numbers, and what a power cut leaves of a header that was never synced.
_LOG_STARTS = (b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83", bytes(4), b"")
_DURABLE = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
_SETTINGS = f"""
    PRAGMA journal_mode = WAL;
    {_DURABLE}
    PRAGMA journal_size_limit = {8 << 20};
"""
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE notes (name TEXT PRIMARY KEY, data BLOB, crc INTEGER);
    CREATE TABLE journal (number INTEGER PRIMARY KEY, data BLOB, crc INTEGER);
    CREATE TABLE streams (
        decoder TEXT, name TEXT, status INTEGER, data BLOB, crc INTEGER, UNIQUE (decoder, name)
    );
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""

# What a full or failing disk raises. The transaction is lost, and can be tried again.
WriteError = sqlite3.OperationalError
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE", "SQLITE_IOERR_SHMOPEN")


class NoRoom(InputError):
    """The disk is too full to open the store."""


class NotInPlace(Exception):
    """The store was deleted or replaced, and cannot be written again yet."""


class Store:
    """A write outside `begin` and `commit` is durable when it returns."""

    def __init__(self, folder: Path) -> None:
        self.path, self._mark_path = folder / FILE_NAME, folder / _MARK_NAME
        self.folder, self._files = Folder(folder), ExitStack()
        with ExitStack() as stack, _explained(self.path):
            stack.callback(self.close)
            self.folder.lock()
            last_entry = self._inspect() if self.path.exists() else None
            self._last_entry = last_entry or 0
            self._open("rwc", _SCHEMA if last_entry is None else "")
            if self._db.execute("PRAGMA user_version").fetchone()[0] == 1:
                self._upgrade()
            stack.pop_all()

    def _open(self, mode: str, schema: str = "") -> None:
        """Any earlier connection stays until this has succeeded, as it may be the only copy."""
        with ExitStack() as stack:
            mark = stack.enter_context(closing(HighWaterMark(self._mark_path, self._last_entry)))
            uri = f"{self.path.absolute().as_uri()}?mode={mode}"
            db = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
            stack.callback(db.close)
            db.executescript(_SETTINGS + schema)
            _covered(db)  # the first read makes the log and its index
            self.folder.note_opened()
            self._files.close()
            self._db, self._mark, self._files = db, mark, stack.pop_all()

    def close(self) -> None:
        self._files.close()
        self.folder.unlock()

    def keep_in_place(self) -> None:
        """If our files have left `state_dir`, write them again, from the connection to them."""
        if self.folder.is_as_we_left_it():
            return
        try:
            with _explained(self.path):
                self.folder.lock()
                self.folder.give_way()
                self._check_contents()
                if not self.folder.has_our_files():
                    self._write_again()
                self.folder.note_written()
        except (InputError, sqlite3.DatabaseError) as error:
            raise NotInPlace(f"it was deleted or replaced, and {error}") from None

    def _check_contents(self) -> None:
        """What was written into our own files, as by `cp`, has destroyed what they held."""
        self._db.execute("PRAGMA shrink_memory")  # so that the files are read, and not a cache
        with suppress(InputError, sqlite3.DatabaseError, UnicodeDecodeError):
            if self._verify(self._db) == self._last_entry:
                return
        raise InputError(f"{self.path} no longer holds what we wrote; restart the daemon")

    def _write_again(self) -> None:
        draft = self._beside("draft")
        try:
            draft.unlink(missing_ok=True)
            with closing(sqlite3.connect(draft)) as copy:
                copy.executescript("PRAGMA journal_mode = OFF;" + _DURABLE)
                self._db.backup(copy)
            self.folder.install(draft)
        finally:
            draft.unlink(missing_ok=True)
        self._open("rw")
        self._mark.write(self._last_entry)
        log.warning("the store was deleted or replaced, so we wrote it again", path=str(self.path))

    def _inspect(self) -> int | None:
        """Refuse a store that we must not write to, without writing. Return as `_verify` does."""
        log_start, last_entry = self._log_start(), None
        if log_start not in _LOG_STARTS:
            raise self.damaged("its write-ahead log is not one")
        try:
            # Given an empty file, SQLite would delete the write-ahead log beside it.
            if self.path.stat().st_size:
                with closing(self._open_to_read()) as db:
                    last_entry = self._verify(db)
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            kind = getattr(error, "sqlite_errorname", "")
            # A rollback is left by a kill while making it, before it had a write-ahead log.
            if kind != "SQLITE_READONLY_ROLLBACK":
                if kind.startswith(("SQLITE_CANTOPEN", "SQLITE_IOERR", "SQLITE_READONLY")):
                    raise
                raise self.damaged(str(error)) from None

        mark = read_mark(self._mark_path)
        if (lost := mark.last_entry - (last_entry or 0)) > 0:
            if not (mark.is_copy and any(log_start) and last_entry is not None):
                raise self.damaged(
                    f"its last {lost} writes are missing; to go on without their readings,"
                    f" delete {self._mark_path}"
                )
            log.warning("this copy of a store lacks the last writes of its original", writes=lost)
        return last_entry

    def _upgrade(self) -> None:
        """One transaction, so a kill or a failure leaves format 1 as it was."""
        self._db.execute("BEGIN")
        try:
            if checkpoint := self.note("checkpoint"):
                upgrade, covered = format_1.Upgrade(checkpoint), self.covered
                self.set_note("checkpoint", upgrade.checkpoint())
                for *key, status in self._db.execute(
                    "SELECT decoder, name, status FROM streams"
                ).fetchall():
                    self.put([upgrade.record(Record(key[0], key[1], status, self.load(*key)))])
                for number, data in list(self.journal()):
                    self._put_entry(number, upgrade.store_entry(number, data, covered))
        except format_1.DAMAGE as error:
            raise self.damaged(str(error)) from None
        self.set_note("client_id", msgspec.msgpack.encode(format_1.CLIENT_ID))
        self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        self.commit()
        log.info("upgraded the store", path=str(self.path), format=FORMAT_VERSION)

    def _beside(self, ending: str) -> Path:
        return self.path.with_name(f"{FILE_NAME}-{ending}")

    def _log_start(self) -> bytes:
        if not self._beside("wal").exists():
            return b""
        with self._beside("wal").open("rb") as file:
            return file.read(4)

    def _open_to_read(self) -> sqlite3.Connection:
        """Even a read-only connection would make or rewrite the files beside the database."""
        options = "mode=ro"
        if not (self._beside("wal").exists() or self._beside("journal").exists()):
            options += "&immutable=1"
        elif self._beside("shm").exists():
            options += "&readonly_shm=1"
        return sqlite3.connect(f"{self.path.absolute().as_uri()}?{options}", uri=True)

    def _verify(self, db: sqlite3.Connection) -> int | None:
        """The number of the last entry, or None if there are no tables yet."""
        if not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            return None
        if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise InputError(
                f"{self.path} is another program's database, and was left as it is."
                " Use another state_dir."
            )
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {version}, from a newer streamhmm."
                f" This one reads up to version {FORMAT_VERSION}: upgrade, or use another folder."
            )
        if version < 1:
            raise self.damaged(f"there is no format version {version}")
        if (verdict := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise self.damaged(" ".join(verdict.split()))
        for table, seed in (("notes", "0"), ("journal", "number"), ("streams", "status")):
            for data, crc, start in db.execute(f"SELECT data, crc, {seed} FROM {table}"):
                if (type(data), type(start)) != (bytes, int) or crc32(data, start) != crc:
                    raise self.damaged(f"a checksum in its {table} is wrong")
        covered = _covered(db)
        entries, last = db.execute("SELECT count(*), max(number) FROM journal").fetchone()
        if entries and last != covered + entries:
            raise self.damaged("its journal has a gap")
        return covered + int(entries)

    def damaged(self, cause: str) -> InputError:
        return InputError(
            f"{self.path} is damaged ({cause}), and was left as it is. Restore the folder from a"
            " backup, or move it away to start every stream afresh."
        )

    @property
    def covered(self) -> int:
        """The number of the last entry that the checkpoint has replaced."""
        return _covered(self._db)

    def note(self, name: str) -> bytes | None:
        return _note(self._db, name)

    def set_note(self, name: str, data: bytes) -> None:
        self._db.execute("REPLACE INTO notes VALUES (?, ?, ?)", (name, data, crc32(data)))

    def journal(self) -> Iterator[tuple[int, bytes]]:
        return self._db.execute("SELECT number, data FROM journal ORDER BY number")

    def append(self, number: int, data: bytes) -> None:
        self._put_entry(number, data)
        self._mark.write(number)
        self._last_entry = number

    def _put_entry(self, number: int, data: bytes) -> None:
        self._db.execute(
            "REPLACE INTO journal VALUES (?, ?, ?)", (number, data, crc32(data, number))
        )

    def index(self, decoder: str) -> Iterable[tuple[str, int]]:
        return self._db.execute("SELECT name, status FROM streams WHERE decoder = ?", (decoder,))

    def load(self, decoder: str, name: str) -> bytes:
        query = "SELECT data FROM streams WHERE decoder = ? AND name = ?"
        return bytes(self._db.execute(query, (decoder, name)).fetchone()[0])

    def begin(self, covered: int) -> None:
        """Start a checkpoint, which replaces the journal up to its last entry, `covered`."""
        self._db.execute("BEGIN")
        self._db.execute("DELETE FROM journal")
        self.set_note("covered", covered.to_bytes(8))

    def put(self, records: list[Record]) -> None:
        gone = [record[:2] for record in records if record.data is None]
        kept = [
            (*each, crc32(each.data, each.activity)) for each in records if each.data is not None
        ]
        self._db.executemany("DELETE FROM streams WHERE decoder = ? AND name = ?", gone)
        self._db.executemany(
            "INSERT INTO streams VALUES (?, ?, ?, ?, ?) ON CONFLICT (decoder, name)"
            " DO UPDATE SET status = excluded.status, data = excluded.data, crc = excluded.crc",
            kept,
        )

    def commit(self) -> None:
        self._db.commit()

    def roll_back(self) -> None:
        self._db.rollback()

    def make_room(self) -> None:
        """After a failed write, let the next one reuse the write-ahead log's space."""
        self._db.execute("PRAGMA wal_checkpoint(RESTART)")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except BlockingIOError:
        raise InputError(
            f"state_dir {path.parent} is in use by another daemon, which holds its lock;"
            " stop that one, or give this one a state_dir and a client_id of its own"
        ) from None
    except OSError as error:
        kind = NoRoom if error.errno in (errno.ENOSPC, errno.EDQUOT) else InputError
        raise kind(f"state_dir {path.parent}: {error.strerror}") from None
    except WriteError as error:
        kind = NoRoom if error.sqlite_errorname in _NO_ROOM else InputError
        raise kind(f"{path}: {error}; check the disk and permissions") from None


def _note(db: sqlite3.Connection, name: str) -> bytes | None:
    row = db.execute("SELECT data FROM notes WHERE name = ?", (name,)).fetchone()
    return bytes(row[0]) if row else None


def _covered(db: sqlite3.Connection) -> int:
    return int.from_bytes(_note(db, "covered") or b"")
