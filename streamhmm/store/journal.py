"""The store as a runner's journal. A write waits for as long as the disk stays full."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Self, TypeVar

import msgspec
import structlog

from streamhmm.engine.stream_table import Record
from streamhmm.errors import InputError
from streamhmm.runner.journal import Journal
from streamhmm.runner.service_state import ServiceState
from streamhmm.store.database import NoRoom, NotInPlace, Store, WriteError

log = structlog.get_logger()

_QUICK_WRITE = 0.003  # seconds; a slower disk is waited for in a thread
_RECORDS_AT_ONCE = 500
_RETRY_SECONDS = 0.5
_WATCH_SECONDS = 1.0

_Note = TypeVar("_Note")


class Stopped(Exception):
    """The daemon was told to stop while the store could not be written."""


class StoreJournal(Journal):
    replay_seconds, replay_bytes, entry_overhead = 0.7, 16 << 20, 256

    def __init__(self, service: ServiceState, stopping: asyncio.Event) -> None:
        self._service, self._stopping, self._write_seconds = service, stopping, 0.0
        self._writing = asyncio.Lock()
        self.store: Store

    async def __aenter__(self) -> Self:
        async def open_store() -> None:
            self.store = Store(self._service.config.service.state_dir)

        await self._retry(open_store)
        self._number = self.store.covered
        self._watcher = asyncio.create_task(self._watch())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._watcher.cancel()
        self.store.close()

    async def _watch(self) -> None:
        """Notice a deleted store while nothing is written, as with no traffic or no broker."""
        with suppress(Stopped):
            while True:
                await asyncio.sleep(_WATCH_SECONDS)
                if self._service.engines:  # until then, a replay reads the store in a thread
                    await self._persist(partial(asyncio.sleep, 0))

    def index(self, decoder: str) -> Iterable[tuple[str, int]]:
        return self.store.index(decoder)

    def load(self, decoder: str, name: str) -> bytes:
        return self.store.load(decoder, name)

    def damaged(self, cause: str) -> InputError:
        return self.store.damaged(cause)

    async def read(self) -> list[bytes]:
        checkpoint, entries = self.store.note("checkpoint"), [d for _, d in self.store.journal()]
        self._number += len(entries)
        return [] if checkpoint is None else [checkpoint, *entries]

    async def append(self, entry: bytes) -> None:
        self._number += 1
        await self._persist(partial(self._write, partial(self.store.append, self._number, entry)))

    async def replace(self, checkpoint: bytes, changes: Callable[[], Iterator[Record]]) -> int:
        async def write() -> None:
            self.store.begin(self._number)
            records = changes()
            while some := list(islice(records, _RECORDS_AT_ONCE)):
                self.store.put(some)
                await asyncio.sleep(0)
            self.store.set_note("checkpoint", checkpoint)
            await asyncio.to_thread(self.store.commit)

        await self._persist(write)
        return 0

    def recall(self, name: str, default: _Note) -> _Note:
        """What the daemon has noted outside the checkpoint."""
        data = self.store.note(name)
        return default if data is None else msgspec.msgpack.decode(data, type=type(default))

    async def remember(self, name: str, value: object) -> None:
        if (data := msgspec.msgpack.encode(value)) != self.store.note(name):
            await self._persist(partial(self._write, partial(self.store.set_note, name, data)))

    async def _write(self, write: Callable[[], None]) -> None:
        def timed() -> None:
            started = time.perf_counter()
            write()
            self._write_seconds = time.perf_counter() - started

        # A thread costs more than a quick disk's whole write.
        if self._write_seconds < _QUICK_WRITE:
            timed()
        else:
            await asyncio.to_thread(timed)

    async def _persist(self, write: Callable[[], Awaitable[None]]) -> None:
        async def write_in_place() -> None:
            self.store.keep_in_place()
            await write()
            self.store.folder.note_written()

        async with self._writing:
            await self._retry(write_in_place)

    async def _retry(self, write: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await write()
                break
            except (NoRoom, NotInPlace) as error:
                await self._wait_to_retry(error)
            except WriteError as error:
                self.store.roll_back()
                await self._wait_to_retry(error)
                with suppress(WriteError):
                    self.store.make_room()
        if self._service.health.store_problem is not None:
            self._service.health.store_problem = None
            log.info("the store can be written again")

    async def _wait_to_retry(self, error: Exception) -> None:
        if self._service.health.store_problem is None:
            log.error(
                "cannot write the store, so readings wait at the broker until we can",
                path=str(self._service.config.service.state_dir),
                cause=str(error),
            )
        self._service.health.store_problem = f"cannot write the store: {error}"
        if self._stopping.is_set():
            raise Stopped
        await asyncio.sleep(_RETRY_SECONDS)
