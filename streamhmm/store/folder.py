"""The lock on `state_dir`, and which of the files there are the ones that we have open."""

import fcntl
import os
from contextlib import ExitStack, suppress
from pathlib import Path

FILE_NAME = "streamhmm.db"
_LOG_NAME, _INDEX_NAME, _LOCK_NAME = f"{FILE_NAME}-wal", f"{FILE_NAME}-shm", "lock"


class Folder:
    """A file is known by its inode, which no other can get while we have it open."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, ExitStack()
        # As strings, which are quicker to look up before every write.
        self._paths = {n: str(path / n) for n in (FILE_NAME, _LOG_NAME, _INDEX_NAME, _LOCK_NAME)}
        self._inodes: dict[str, tuple[int, int]] = {}
        self._modified = 0

    def lock(self) -> None:
        """Raise BlockingIOError if another daemon has it."""
        if not self._is_ours(_LOCK_NAME):
            self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
            with ExitStack() as stack:
                file = stack.enter_context((self._path / _LOCK_NAME).open("ab"))
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self.unlock()
                self._lock = stack.pop_all()
                self._inodes[_LOCK_NAME] = _inode(os.fstat(file.fileno()))

    def unlock(self) -> None:
        self._lock.close()

    def note_opened(self) -> None:
        for name in (FILE_NAME, _LOG_NAME, _INDEX_NAME):
            self._inodes[name] = _inode((self._path / name).stat())
        self.note_written()

    def note_written(self) -> None:
        if database := self._stat(FILE_NAME):
            self._modified = database.st_mtime_ns

    def has_our_files(self) -> bool:
        return all(map(self._is_ours, self._paths))

    def is_as_we_left_it(self) -> bool:
        database = self._stat(FILE_NAME)
        return bool(database and database.st_mtime_ns == self._modified) and self.has_our_files()

    def give_way(self) -> None:
        """Raise FileExistsError if another store is here, and leave that one fit to be opened."""
        for name in (FILE_NAME, _LOG_NAME):
            if (found := self._stat(name)) and found.st_size and not self._is_ours(name):
                # SQLite would apply our log to their database.
                for ours in filter(self._is_ours, (_LOG_NAME, _INDEX_NAME)):
                    (self._path / ours).unlink()
                raise FileExistsError(0, "another store is there; move it away, or restart on it")

    def install(self, copy: Path) -> None:
        """Make this the database. A kill that leaves our log beside it only repeats its writes."""
        self.give_way()
        inode = _inode(copy.stat())
        copy.replace(self._path / FILE_NAME)
        self._inodes = {FILE_NAME: inode, _LOCK_NAME: self._inodes[_LOCK_NAME]}
        for name in (_LOG_NAME, _INDEX_NAME):
            (self._path / name).unlink(missing_ok=True)
        for folder in (self._path, self._path.parent):
            with suppress(OSError), ExitStack() as stack:  # not every folder can be synced
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                os.fsync(descriptor)

    def _is_ours(self, name: str) -> bool:
        found = self._stat(name)
        return found is not None and _inode(found) == self._inodes.get(name)

    def _stat(self, name: str) -> os.stat_result | None:
        try:
            return os.stat(self._paths[name])  # noqa: PTH116
        except OSError:
            return None


def _inode(found: os.stat_result) -> tuple[int, int]:
    return found.st_dev, found.st_ino
