"""The engine, made durable: its inputs are journalled, and its state is saved now and then."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import islice

import msgspec
import structlog

from streamhmm.config.setup import Setup
from streamhmm.engine.engine import Engine, Head
from streamhmm.errors import InputError
from streamhmm.mqtt import Redeliveries
from streamhmm.protocol.messages import Incoming, Outgoing
from streamhmm.runner.replay import ReplayCost, replaying
from streamhmm.runner.vitals import Vitals
from streamhmm.store.database import NoRoom, Store, WriteError

log = structlog.get_logger()

_QUICK_WRITE = 0.003  # seconds; a slower disk is waited for in a thread
_RECORDS_AT_ONCE = 500
_ROW_BYTES = 256  # what SQLite adds to an entry, generously
_RETRY_SECONDS = 0.5

# A checkpoint is due when the journal is this large, or when replaying it would take this much
# processor time.
_REPLAY_SECONDS, _JOURNAL_BYTES = 0.7, 16 << 20


class Entry(msgspec.Struct, array_like=True):
    """One call of the engine."""

    now: float
    messages: list[Incoming] = []
    timers: bool = False
    is_backlog: bool = False  # which some brokers repeat without saying so
    session_present: bool | None = None  # set at each connection
    unconfirmed_from: int = 0  # the broker has everything that earlier entries gave


class _Checkpoint(msgspec.Struct):
    engine: Head
    redeliveries: bytes
    unconfirmed: list[Outgoing]


class Stopped(Exception):
    """The daemon was told to stop while the store could not be written."""


_encode = msgspec.msgpack.Encoder().encode
_decode_entry = msgspec.msgpack.Decoder(Entry).decode


class Ledger:
    def __init__(self, store: Store, setup: Setup, vitals: Vitals, stopping: asyncio.Event) -> None:
        """Recover to the last entry, under the setup of that time. Call `reconfigure` next."""
        self._store, self._vitals, self._stopping = store, vitals, stopping
        self._unconfirmed: deque[tuple[int, Outgoing]] = deque()  # by the entry that gave each
        self._number, self._tidied_at = store.covered, time.time()
        self._replay_cost = ReplayCost(_REPLAY_SECONDS, _JOURNAL_BYTES)
        self._checkpoint_seconds = self._write_seconds = 0.0
        try:
            self._recover(setup)
        except (msgspec.DecodeError, InputError) as error:
            raise store.damaged(str(error)) from None

    def _recover(self, setup: Setup) -> None:
        subscriptions, stored = self._store.note("subscriptions"), self._store.note("checkpoint")
        self.subscriptions = msgspec.msgpack.decode(subscriptions or b"\x90", type=list[str])
        self._has_checkpoint = stored is not None
        if stored is None:
            self.engine, self.redeliveries = Engine(setup, self._store), Redeliveries()
            return
        checkpoint = msgspec.msgpack.decode(stored, type=_Checkpoint)
        self.engine = Engine.resume(checkpoint.engine, self._store)
        self.redeliveries = Redeliveries.load(checkpoint.redeliveries)
        self._keep(checkpoint.unconfirmed)

        with replaying(self.engine):
            for self._number, data in self._store.journal():  # noqa: B020
                entry = _decode_entry(data)
                self._replay_cost.size += len(data) + _ROW_BYTES
                while self._unconfirmed and self._unconfirmed[0][0] < entry.unconfirmed_from:
                    self._unconfirmed.popleft()
                self.apply(entry)

    @property
    def unconfirmed(self) -> list[Outgoing]:
        """QoS 1 messages that the broker may not have, in order."""
        return [message for _, message in self._unconfirmed]

    def confirm(self, count: int) -> None:
        for _ in range(count):
            self._unconfirmed.popleft()

    async def commit(self, entry: Entry) -> None:
        """Return once the entry is durable, however long the disk stays full."""
        self._number += 1
        entry.unconfirmed_from = self._unconfirmed[0][0] if self._unconfirmed else self._number
        data = _encode(entry)
        self._replay_cost.size += len(data) + _ROW_BYTES
        await self._persist(partial(self._write, partial(self._store.append, self._number, data)))

    def apply(self, entry: Entry) -> list[Outgoing]:
        """Run the entry that was committed last, and return what to publish."""
        started, results = time.thread_time(), []
        if entry.session_present is not None:
            self.redeliveries.connected(entry.session_present)
            if not entry.session_present:
                results = self.engine.announce()
        fresh = self.redeliveries.sift(entry.messages)
        self._vitals.redelivered += len(entry.messages) - len(fresh)
        if entry.is_backlog:
            for message in fresh:
                message.duplicate = True
        results += self.engine.process(fresh, entry.now, entry.timers)
        self._keep(results)
        self._replay_cost.seconds += time.thread_time() - started
        return results

    def _keep(self, results: list[Outgoing]) -> None:
        self._unconfirmed += [(self._number, message) for message in results if message.qos]

    async def reconfigure(self, setup: Setup) -> list[Outgoing]:
        """The journal is replayed under its checkpoint's setup, so a new setup starts a new one."""
        is_same = self._has_checkpoint and setup.to_table() == self.engine.setup.to_table()
        results = self.engine.reconfigure(setup)
        self._keep(results)
        if not is_same:
            await self.checkpoint()
        return results

    async def remember_subscriptions(self, filters: list[str]) -> None:
        if filters != self.subscriptions:
            save = partial(self._store.set_note, "subscriptions", _encode(filters))
            await self._persist(partial(self._write, save))
            self.subscriptions = filters

    async def tidy(self, now: float) -> None:
        """Make a checkpoint if one is due, and let idle streams leave memory."""
        idle_after = self._vitals.config.service.idle_after
        if self._replay_cost.is_high or abs(now - self._tidied_at) > idle_after:
            if self._replay_cost.size:
                await self.checkpoint(now - idle_after)
            else:
                self.engine.saved(now - idle_after)
            self._tidied_at = now

    async def checkpoint(self, idle_before: float = -math.inf) -> None:
        await self._persist(self._write_checkpoint)
        self._replay_cost.saved(self._checkpoint_seconds)
        self._has_checkpoint = True
        self.engine.saved(idle_before)

    async def _write_checkpoint(self) -> None:
        started, changes = time.thread_time(), self.engine.changes()
        self._store.begin(self._number)
        while records := list(islice(changes, _RECORDS_AT_ONCE)):
            self._store.put(records)
            await asyncio.sleep(0)
        head = _Checkpoint(self.engine.head(), self.redeliveries.dump(), self.unconfirmed)
        self._store.set_note("checkpoint", _encode(head))
        self._checkpoint_seconds = time.thread_time() - started
        await asyncio.to_thread(self._store.commit)

    async def _write(self, write: Callable[[], None]) -> None:
        # A thread costs more than a quick disk's whole write.
        if self._write_seconds < _QUICK_WRITE:
            self._timed(write)
        else:
            await asyncio.to_thread(self._timed, write)

    def _timed(self, write: Callable[[], None]) -> None:
        started = time.perf_counter()
        write()
        self._write_seconds = time.perf_counter() - started

    async def _persist(self, write: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await write()
                break
            except WriteError as error:
                self._store.roll_back()
                await _bear(error, self._vitals, self._stopping)
            with suppress(WriteError):
                self._store.make_room()
        _note_writable(self._vitals)


async def open_store(vitals: Vitals, stopping: asyncio.Event) -> Store:
    """Return once it is open, however long the disk stays full."""
    while True:
        try:
            store = Store(vitals.config.service.state_dir)
        except NoRoom as error:
            await _bear(error, vitals, stopping)
        else:
            _note_writable(vitals)
            return store


async def _bear(error: Exception, vitals: Vitals, stopping: asyncio.Event) -> None:
    """Report a failed write, and wait until it is time to try again."""
    if vitals.store_problem is None:
        log.error(
            "cannot write the store, so readings wait at the broker until we can",
            path=str(vitals.config.service.state_dir),
            cause=str(error),
        )
    vitals.store_problem = f"cannot write the store: {error}"
    if stopping.is_set():
        raise Stopped
    await asyncio.sleep(_RETRY_SECONDS)


def _note_writable(vitals: Vitals) -> None:
    if vitals.store_problem is not None:
        vitals.store_problem = None
        log.info("the store can be written again")
