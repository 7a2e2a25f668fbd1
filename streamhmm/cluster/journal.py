"""One partition's stream of records: a snapshot, and the engine's inputs since.

Every write names the sequence number that it expects to follow. So once a new owner has written,
an old one cannot, whatever it believes about its lease.
"""

import asyncio
from base64 import b64decode
from enum import IntFlag

from streamhmm.cluster.client import REQUEST_SECONDS, NatsClient, checked
from streamhmm.errors import InputError

FORMAT = 1

_LARGEST_PART = 1 << 19
_HEADER_ROOM = 256
_READS_AT_ONCE = 16


class _Part(IntFlag):
    """A record is cut into messages. It counts only once its last part is there."""

    FIRST = 1
    LAST = 2
    SNAPSHOT = 4


def stream_name(partition: int) -> str:
    return f"streamhmm-journal-{partition}"


def stream_subject(partition: int) -> str:
    return f"_streamhmm.journal.{partition}"


class Journal:
    def __init__(self, client: NatsClient, partition: int) -> None:
        self._client = client
        self.name, self._subject = stream_name(partition), stream_subject(partition)
        self._last = 0

    async def read(self) -> list[bytes]:
        """The newest whole snapshot and the whole records after it, or nothing."""
        state = (await self._client.ask(f"STREAM.INFO.{self.name}"))["state"]
        self._last = state["last_seq"]
        places = range(self._last - state["messages"] + 1, self._last + 1)
        records: list[bytes] = []
        parts: list[bytes] = []
        for start in range(0, len(places), _READS_AT_ONCE):
            reads = map(self._read_part, places[start : start + _READS_AT_ONCE])
            for kind, part in await asyncio.gather(*reads):
                if _Part.FIRST in kind:
                    parts = []
                parts.append(part)
                if _Part.LAST | _Part.SNAPSHOT in kind:
                    records = [b"".join(parts)]
                elif _Part.LAST in kind:
                    if not records:
                        raise self.damaged("its snapshot is missing")
                    records.append(b"".join(parts))
        return records

    async def append(self, record: bytes) -> None:
        """After any failure, only `read` can tell whether the record is there."""
        await self._write(record, _Part(0))

    async def replace(self, snapshot: bytes) -> None:
        first = self._last + 1
        await self._write(snapshot, _Part.SNAPSHOT)
        if first > 1:  # to the server, 1 means everything
            await self._client.ask(f"STREAM.PURGE.{self.name}", seq=first)

    def damaged(self, cause: str) -> InputError:
        return InputError(
            f"the JetStream stream {self.name} cannot be read, and is left as it is: {cause};"
            " restore it, or delete it to start that partition's streams afresh"
        )

    async def _read_part(self, place: int) -> tuple[_Part, bytes]:
        async with self._client.large_reads:
            answer = await self._client.ask(f"STREAM.MSG.GET.{self.name}", seq=place)
        data = b64decode(answer["message"].get("data", ""))
        if len(data) < 2 or data[0] != FORMAT:
            raise self.damaged(f"it is not in format {FORMAT}, so a newer streamhmm may be needed")
        return _Part(data[1]), data[2:]

    async def _write(self, record: bytes, kind: _Part) -> None:
        size = min(_LARGEST_PART, self._client.max_payload - _HEADER_ROOM)
        for start in range(0, len(record), size):
            flags = kind + _Part.FIRST * (start == 0) + _Part.LAST * (start + size >= len(record))
            answer = await self._client.request(
                self._subject,
                bytes([FORMAT, flags]) + record[start : start + size],
                REQUEST_SECONDS,
                headers={"Nats-Expected-Last-Sequence": str(self._last)},
            )
            self._last = checked(answer.data)["seq"]
