"""The SQLite file in `state_dir`: a checkpoint of every stream, and a journal since then."""

import fcntl
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from zlib import crc32

from streamhmm.engine.roster import Record
from streamhmm.errors import InputError

FORMAT_VERSION = 1
FILE_NAME = "streamhmm.db"

_APPLICATION_ID = int.from_bytes(b"sHMM")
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


class Store:
    """A write outside `begin` and `commit` is durable when it returns."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = (folder / "lock").open("ab")
        except OSError as error:
            raise InputError(f"state_dir {folder}: {error.strerror}") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._db = self._open()
        except BaseException as error:
            self._lock.close()
            if isinstance(error, BlockingIOError):
                raise InputError(
                    f"state_dir {folder} is in use by another daemon, which holds its lock;"
                    " stop that one, or give this one a state_dir and a client_id of its own"
                ) from None
            if isinstance(error, WriteError):
                raise InputError(f"{self.path}: {error}; check the disk and permissions") from None
            raise

    def _open(self) -> sqlite3.Connection:
        is_new = not self.path.exists() or self._inspect()
        db = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            f"PRAGMA journal_size_limit = {8 << 20};{_SCHEMA if is_new else ''}"
        )
        return db

    def _inspect(self) -> bool:
        """Refuse a store that we must not write to, without writing. Return whether it is empty."""
        try:
            with closing(
                sqlite3.connect(f"{self.path.absolute().as_uri()}?mode=ro", uri=True)
            ) as db:
                if not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                    return True
                if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                    raise self.damaged("it is another program's database")
                if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
                    raise InputError(
                        f"{self.path} has format version {version}, from a newer streamhmm."
                        f" This one reads version {FORMAT_VERSION}: upgrade, or use another folder."
                    )
                if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                    raise self.damaged(" ".join(verdict.split()))
                for table in ("notes", "journal", "streams"):
                    for data, crc in db.execute(f"SELECT data, crc FROM {table}"):
                        if not isinstance(data, bytes) or crc32(data) != crc:
                            raise self.damaged(f"a checksum in its {table} is wrong")
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname == "SQLITE_READONLY_ROLLBACK":
                return True  # we were killed while making it, before it had a write-ahead log
            if error.sqlite_errorname.startswith(
                ("SQLITE_CANTOPEN", "SQLITE_IOERR", "SQLITE_READONLY")
            ):
                raise
            raise self.damaged(str(error)) from None
        return False

    def damaged(self, cause: str) -> InputError:
        return InputError(
            f"{self.path} is damaged ({cause}), and was left as it is. Restore the folder from a"
            " backup, or move it away to start every stream afresh."
        )

    def close(self) -> None:
        self._db.close()
        self._lock.close()

    def note(self, name: str) -> bytes | None:
        row = self._db.execute("SELECT data FROM notes WHERE name = ?", (name,)).fetchone()
        return bytes(row[0]) if row else None

    def set_note(self, name: str, data: bytes) -> None:
        self._db.execute("REPLACE INTO notes VALUES (?, ?, ?)", (name, data, crc32(data)))

    def journal(self) -> Iterator[tuple[int, bytes]]:
        return self._db.execute("SELECT number, data FROM journal ORDER BY number")

    def append(self, number: int, data: bytes) -> None:
        self._db.execute("REPLACE INTO journal VALUES (?, ?, ?)", (number, data, crc32(data)))

    def index(self, decoder: str) -> Iterable[tuple[str, int]]:
        return self._db.execute("SELECT name, status FROM streams WHERE decoder = ?", (decoder,))

    def load(self, decoder: str, name: str) -> bytes:
        query = "SELECT data FROM streams WHERE decoder = ? AND name = ?"
        return bytes(self._db.execute(query, (decoder, name)).fetchone()[0])

    def begin(self) -> None:
        """Start a checkpoint, which replaces the journal."""
        self._db.execute("BEGIN")
        self._db.execute("DELETE FROM journal")

    def put(self, records: list[Record]) -> None:
        gone = [record[:2] for record in records if record.data is None]
        kept = [(*record, crc32(record.data)) for record in records if record.data is not None]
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
