"""One partition's engine, made durable: its inputs are journalled before they are used."""

import asyncio
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import msgspec

from streamhmm.cluster.intake import Position
from streamhmm.cluster.journal import Journal
from streamhmm.config.setup import Setup
from streamhmm.engine.engine import Engine, Head
from streamhmm.engine.roster import Record
from streamhmm.errors import InputError
from streamhmm.protocol.messages import Incoming, Outgoing
from streamhmm.runner.replay import ReplayCost, replaying

# A snapshot is due when a successor would need this long, or this much reading, to catch up.
_REPLAY_SECONDS, _JOURNAL_BYTES = 0.15, 4 << 20
_READ_COST = 1 << 14  # of one request, in bytes
_RECORDS_AT_ONCE = 2000

_encode = msgspec.msgpack.Encoder().encode
# A large partition takes seconds to load, and leases must be renewed meanwhile.
_replayer = ThreadPoolExecutor(1, "replay")


class Call(msgspec.Struct, array_like=True):
    now: float
    messages: list[Incoming]
    timers: bool


class _Entry(msgspec.Struct, array_like=True):
    calls: list[Call]
    position: Position
    confirmed: int  # results, since the record before


class _Snapshot(msgspec.Struct):
    engine: Head
    records: list[Record]
    position: Position
    unconfirmed: list[Outgoing]


class _Records:
    """The archive of the last snapshot, in memory."""

    def __init__(self) -> None:
        self.all: dict[tuple[str, str], Record] = {}

    def put(self, record: Record) -> None:
        if record.data is None:
            self.all.pop(record[:2], None)
        else:
            self.all[record[:2]] = record

    def index(self, decoder: str) -> list[tuple[str, int]]:
        return [(each.name, each.status) for each in self.all.values() if each.decoder == decoder]

    def load(self, decoder: str, name: str) -> bytes:
        return self.all[decoder, name].data or b""


class Ledger:
    """After a failed write it is of no more use. Make another, and `recover`."""

    def __init__(self, journal: Journal, setup: Setup) -> None:
        self._journal, self._records = journal, _Records()
        self.engine = Engine(setup, self._records)
        self.position = Position()
        self.unconfirmed: deque[Outgoing] = deque()  # QoS 1 results that the broker may not have
        self.replay_cost = ReplayCost(_REPLAY_SECONDS, _JOURNAL_BYTES)
        self._confirmed = 0

    async def recover(self) -> None:
        """Go to the last entry, under the setup of that time. Call `reconfigure` next."""
        if stored := await self._journal.read():
            await asyncio.get_running_loop().run_in_executor(_replayer, self._replay, stored)

    def _replay(self, stored: list[bytes]) -> None:
        try:
            snapshot = msgspec.msgpack.decode(stored[0], type=_Snapshot)
            entries = [msgspec.msgpack.decode(data, type=_Entry) for data in stored[1:]]
            for record in snapshot.records:
                self._records.put(record)
            self.engine = Engine.resume(snapshot.engine, self._records)
        except (msgspec.DecodeError, InputError) as error:
            raise self._journal.damaged(str(error)) from None
        self.position, self.unconfirmed = snapshot.position, deque(snapshot.unconfirmed)
        with replaying(self.engine):
            for entry in entries:
                self.confirm(entry.confirmed)
                self._apply(entry)

    def confirm(self, count: int) -> None:
        self._confirmed += count
        for _ in range(count):
            self.unconfirmed.popleft()

    async def commit(self, calls: list[Call], position: Position) -> list[Outgoing]:
        """Make the calls durable, then make them, and return what to publish."""
        entry, self._confirmed = _Entry(calls, position, self._confirmed), 0
        await self._journal.append(data := _encode(entry))
        self.replay_cost.size += len(data) + _READ_COST
        return self._apply(entry)

    def _apply(self, entry: _Entry) -> list[Outgoing]:
        started, results = time.thread_time(), []
        for call in entry.calls:
            results += self.engine.process(call.messages, call.now, call.timers)
        self.position = entry.position
        self._keep(results)
        self.replay_cost.seconds += time.thread_time() - started
        return results

    def _keep(self, results: list[Outgoing]) -> None:
        self.unconfirmed += [message for message in results if message.qos]

    async def reconfigure(self, setup: Setup, idle_after: float) -> list[Outgoing]:
        """The journal is replayed under its snapshot's setup, so a new setup starts a new one."""
        results = self.engine.reconfigure(setup)
        self._keep(results)
        await self.snapshot(idle_after)
        return results

    async def snapshot(self, idle_after: float) -> None:
        started = time.thread_time()
        for count, record in enumerate(self.engine.changes(), 1):
            self._records.put(record)
            if count % _RECORDS_AT_ONCE == 0:
                await asyncio.sleep(0)  # for the leases
        self.engine.saved(self.engine.outlet.now - idle_after)
        records = list(self._records.all.values())
        data = _encode(_Snapshot(self.engine.head(), records, self.position, [*self.unconfirmed]))
        self.replay_cost.saved(time.thread_time() - started, len(data))
        self._confirmed = 0
        await self._journal.replace(data)
