"""Who serves which partition: one table in the key-value store, changed by comparing revisions.

Leases only share out the work. Safety rests on the fences in `partition`.
"""

import asyncio
import secrets
import socket
import time
from base64 import b64decode
from collections.abc import Collection

import msgspec
from nats.js.errors import APIError, NotFoundError

from streamhmm.cluster.client import NatsClient, checked
from streamhmm.cluster.layout import Layout
from streamhmm.errors import InputError

BUCKET = "streamhmm"
BEAT_SECONDS = 0.5

# Counted in our own beats, so that a stall of ours or of the store's ends nobody's lease.
_MISSED_BEATS = 10
_FRESH_SECONDS = 3.0
_KEY = f"$KV.{BUCKET}.leases"
_WRONG_REVISION = 10071


class Member(msgspec.Struct):
    beat: int
    partitions: list[int]
    has_will: bool = False  # on the `status` topic


class LeaseTable(msgspec.Struct):
    partitions: int
    is_whole: dict[str, bool] = {}  # by decoder
    workers: dict[str, Member] = {}  # in the order in which they joined


def fair_share(table: LeaseTable, name: str, held: Collection[int]) -> list[int]:
    """What a worker should hold: no more than its part, and nothing that another still has."""
    others = {key: each.partitions for key, each in table.workers.items() if key != name}
    taken = {partition for partitions in others.values() for partition in partitions}
    each, spare = divmod(table.partitions, len(others) + 1)
    quota = each + (sorted([name, *others]).index(name) < spare)
    free = [partition for partition in range(table.partitions) if partition not in taken]
    return sorted(free, key=lambda partition: partition not in held)[:quota]


class Leases:
    def __init__(self) -> None:
        self.name = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self.held: list[int] = []
        self.workers: dict[str, Member] = {}  # as of our last renewal
        self._beat = 0
        self._renewed_at = -_FRESH_SECONDS
        self._silences: dict[str, tuple[int, int]] = {}  # each one's last beat, and ours then

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() - self._renewed_at < _FRESH_SECONDS

    async def check(self, client: NatsClient, layout: Layout) -> None:
        _check((await _read(client, layout))[0], layout)

    async def renew(
        self, client: NatsClient, layout: Layout, busy: Collection[int], has_will: bool
    ) -> list[int]:
        """Return our share. What is beyond it stays `held` until it is no longer `busy`."""
        while True:
            started = time.monotonic()
            table, revision = await _read(client, layout)
            if table.partitions != layout.partitions:
                _check(table, layout)
            table.is_whole |= {name: name in layout.whole for name in layout.decoders}
            self._drop_expired(table)
            before = table.workers.get(self.name, Member(0, [])).partitions
            share = fair_share(table, self.name, before)
            held = sorted({*share, *(partition for partition in before if partition in busy)})
            table.workers[self.name] = Member(self._beat + 1, held, has_will)
            if await _write(client, table, revision):
                self._beat += 1
                self.held, self.workers, self._renewed_at = held, table.workers, started
                return share

    async def leave(self, client: NatsClient, layout: Layout) -> None:
        self.held = []
        while True:
            table, revision = await _read(client, layout)
            if not table.workers.pop(self.name, None) or await _write(client, table, revision):
                return

    async def has_successor(self, client: NatsClient, layout: Layout) -> bool:
        """Whether another worker has a will. Its name may be a dead one's, so wait for a beat."""
        now = before = (await _read(client, layout))[0].workers
        # Nobody takes a will while a dead worker's is in the table, so a survivor may need a whole
        # lease. If nobody has written for most of one, there is no survivor.
        for half_beats in range(2 * (_MISSED_BEATS + 6)):
            if not now or (half_beats >= _MISSED_BEATS + 4 and now == before):
                break
            await asyncio.sleep(BEAT_SECONDS / 2)
            now = (await _read(client, layout))[0].workers
            if any(each.has_will and each != before.get(name) for name, each in now.items()):
                return True
        return False

    def _drop_expired(self, table: LeaseTable) -> None:
        known, self._silences = self._silences, {}
        for name, member in list(table.workers.items()):
            beat, since = known.get(name, (-1, 0))
            self._silences[name] = member.beat, since if beat == member.beat else self._beat
            if self._beat - self._silences[name][1] >= _MISSED_BEATS:
                del table.workers[name]


async def _read(client: NatsClient, layout: Layout) -> tuple[LeaseTable, int]:
    try:
        answer = await client.ask(f"STREAM.MSG.GET.KV_{BUCKET}", last_by_subj=_KEY)
    except NotFoundError:
        return LeaseTable(layout.partitions), 0
    stored = answer["message"]
    return msgspec.json.decode(b64decode(stored["data"]), type=LeaseTable), stored["seq"]


async def _write(client: NatsClient, table: LeaseTable, revision: int) -> bool:
    # The bucket has one key, and only this form of the check is atomic among replicas.
    headers = {"Nats-Expected-Last-Sequence": str(revision)}
    answer = await client.request(_KEY, msgspec.json.encode(table), 2, headers=headers)
    try:
        checked(answer.data)
    except APIError as error:
        if error.err_code == _WRONG_REVISION:
            return False
        raise
    return True


def _check(table: LeaseTable, layout: Layout) -> None:
    """Refuse whatever would send a stream to a partition that does not have its state."""
    if table.partitions != layout.partitions:
        raise InputError(
            f"cluster.partitions is {layout.partitions}, but the stored streams are in"
            f" {table.partitions}; change it back, or delete streamhmm's JetStream streams,"
            " consumers and bucket to start afresh"
        )
    for name in layout.decoders:
        if table.is_whole.get(name, name in layout.whole) != (name in layout.whole):
            raise InputError(
                f"decoders.{name}: these topics would move its streams to other partitions;"
                " give the decoder a new name to start it afresh"
            )
