"""One partition's stream of records: a snapshot, and the engine's inputs since.

Every write names the sequence number that it expects to follow. So once a new owner has written,
an old one cannot, whatever it believes about its lease.
"""

import asyncio
from base64 import b64decode
from collections.abc import Callable, Iterator
from enum import IntFlag

import msgspec

from streamhmm.cluster.client import REQUEST_SECONDS, NatsClient, checked
from streamhmm.engine.stream_table import Record
from streamhmm.errors import InputError
from streamhmm.migrations import format_1
from streamhmm.runner.journal import FORMAT_VERSION, Journal

_LARGEST_PART = 1 << 19
_HEADER_ROOM = 256
_READS_AT_ONCE = 16
_RECORDS_AT_ONCE = 2000


class _Part(IntFlag):
    """A record is cut into messages. It counts only once its last part is there."""

    FIRST = 1
    LAST = 2
    SNAPSHOT = 4


def stream_name(partition: int) -> str:
    return f"streamhmm-journal-{partition}"


def stream_subject(partition: int) -> str:
    return f"_streamhmm.journal.{partition}"


class PartitionJournal(Journal):
    """After a failed write it is of no more use. Make another, and `read`."""

    replay_seconds, replay_bytes, entry_overhead = 0.15, 4 << 20, 1 << 14

    def __init__(self, client: NatsClient, partition: int) -> None:
        self._client = client
        self.name, self._subject = stream_name(partition), stream_subject(partition)
        self._last, self._format = 0, FORMAT_VERSION
        self._records: dict[tuple[str, str], Record] = {}  # of the last snapshot

    def index(self, decoder: str) -> list[tuple[str, int]]:
        return [(r.name, r.activity) for r in self._records.values() if r.decoder == decoder]

    def load(self, decoder: str, name: str) -> bytes:
        return self._records[decoder, name].data or b""

    async def read(self) -> list[bytes]:
        if not (stored := await self._read_whole()):
            return []
        try:
            checkpoint, records, entries = await asyncio.to_thread(self._unpack, *stored)
        except format_1.DAMAGE as error:
            raise self.damaged(str(error)) from None
        self._records = {record[:2]: record for record in records}
        return [checkpoint, *entries]

    def _unpack(self, snapshot: bytes, *entries: bytes) -> tuple[bytes, list[Record], list[bytes]]:
        """Format 1 stays as it is until the next snapshot, which every new owner makes first."""
        if self._format == 1:
            upgrade = format_1.Upgrade(snapshot)
            return (
                upgrade.checkpoint(),
                upgrade.records(),
                list(map(format_1.cluster_entry, entries)),
            )
        return *msgspec.msgpack.decode(snapshot, type=tuple[bytes, list[Record]]), list(entries)

    async def _read_whole(self) -> list[bytes]:
        """The newest whole snapshot and the whole records after it, or nothing."""
        state = (await self._client.ask(f"STREAM.INFO.{self.name}"))["state"]
        self._last = state["last_seq"]
        places = range(self._last - state["messages"] + 1, self._last + 1)
        records: list[bytes] = []
        parts: list[bytes] = []
        for start in range(0, len(places), _READS_AT_ONCE):
            reads = map(self._read_part, places[start : start + _READS_AT_ONCE])
            for version, kind, part in await asyncio.gather(*reads):
                if _Part.FIRST in kind:
                    parts = []
                parts.append(part)
                if _Part.LAST | _Part.SNAPSHOT in kind:
                    records, self._format = [b"".join(parts)], version
                elif _Part.LAST in kind:
                    if not records:
                        raise self.damaged("its snapshot is missing")
                    records.append(b"".join(parts))
        return records

    async def append(self, entry: bytes) -> None:
        await self._write(entry, _Part(0))

    async def replace(self, checkpoint: bytes, changes: Callable[[], Iterator[Record]]) -> int:
        for count, record in enumerate(changes(), 1):
            self._records[record[:2]] = record
            if record.data is None:
                del self._records[record[:2]]
            if count % _RECORDS_AT_ONCE == 0:
                await asyncio.sleep(0)  # for the leases
        snapshot, first = (
            msgspec.msgpack.encode((checkpoint, [*self._records.values()])),
            self._last + 1,
        )
        await self._write(snapshot, _Part.SNAPSHOT)
        if first > 1:  # to the server, 1 means everything
            await self._client.ask(f"STREAM.PURGE.{self.name}", seq=first)
        return len(snapshot)

    def damaged(self, cause: str) -> InputError:
        return InputError(
            f"the JetStream stream {self.name} cannot be read, and is left as it is: {cause};"
            " restore it, or delete it to start that partition's streams afresh"
        )

    async def _read_part(self, place: int) -> tuple[int, _Part, bytes]:
        async with self._client.large_reads:
            answer = await self._client.ask(f"STREAM.MSG.GET.{self.name}", seq=place)
        data = b64decode(answer["message"].get("data", ""))
        if len(data) < 2 or not 1 <= data[0] <= FORMAT_VERSION:
            raise self.damaged("its format is unknown, so a newer streamhmm may be needed")
        return data[0], _Part(data[1]), data[2:]

    async def _write(self, record: bytes, kind: _Part) -> None:
        size = min(_LARGEST_PART, self._client.max_payload - _HEADER_ROOM)
        for start in range(0, len(record), size):
            flags = kind + _Part.FIRST * (start == 0) + _Part.LAST * (start + size >= len(record))
            answer = await self._client.request(
                self._subject,
                bytes([FORMAT_VERSION, flags]) + record[start : start + size],
                REQUEST_SECONDS,
                headers={"Nats-Expected-Last-Sequence": str(self._last)},
            )
            self._last = checked(answer.data)["seq"]
