"""One connection of the daemon: waiting for messages and timers, and making turns of them."""

import math
from collections.abc import Iterator

from streamhmm.ingest.present import Lost, Turn
from streamhmm.mqtt import Link
from streamhmm.protocol.messages import Incoming, Outgoing
from streamhmm.runner.journal import Entry
from streamhmm.runner.runner import Runner
from streamhmm.runner.service_state import ServiceState
from streamhmm.service.absence import RETRY_SECONDS, Absence
from streamhmm.service.clock import MachineClock

_ENTRY_BYTES = 1 << 18  # of payloads, which bounds the results that wait in memory
_ABSENCE_SECONDS = 2.0  # a turn this late has left readings waiting
_LONGEST_SLEEP = 1.0  # so that a stall, or a change of the machine's clock, is noticed


class Session:
    def __init__(
        self, link: Link, runner: Runner, clock: MachineClock, service: ServiceState
    ) -> None:
        self._link, self._runner, self._clock, self._service = link, runner, clock, service
        self._online = Outgoing(service.setup.topics.status, b"online", qos=1, retain=True)
        self._absence: Absence | None = None
        self._listened_until, self._lost_markers = math.inf, 0
        self._may_have_forgotten = link.session_present
        self._is_said_offline = False

    @property
    def is_catching_up(self) -> bool:
        return self._absence is not None

    def take_lost_markers(self) -> int:
        """Messages of our own among those that the broker has dropped."""
        count, self._lost_markers = self._lost_markers, 0
        return count

    async def begin(self) -> None:
        """Note the new connection, before anything is taken from it."""
        is_back = self._link.session_present
        if self._runner.engine.present.now:  # or this is our very first start
            self._absence = Absence(-math.inf, self._service.setup)
        turn = self._turn(self._clock.now(), [])
        turn.clock_set_by, turn.expect_old = self._clock.take_step(), is_back
        turn.lost, turn.announce = Lost.QOS_0 if is_back else Lost.ANYTHING, not is_back
        await self._note(Entry([turn], note=is_back))

    def greet(self) -> None:
        """Once subscribed. A reading that is sent after `online` comes after the marker."""
        # Also at the very first start: packet id 1 then names a message like no other, which tells
        # a broker that has gone back in time from one that numbers each connection from 1.
        marker = (self._absence or Absence(-math.inf, self._service.setup)).next_marker()
        self._runner.attach(self._link, marker, self._online)
        self._listened_until = self._clock.now()

    async def end(self) -> None:
        """Put on record until when we were listening."""
        self._runner.detach()
        if self._absence is None and self._listened_until < math.inf:
            until = self._listened_until + (by := self._clock.take_step())
            turn = Turn(until, timers=False, clock_set_by=by, clock_is_unsure=self._clock.is_unsure)
            await self._note(Entry([turn]))

    async def _note(self, entry: Entry) -> None:
        await self._runner.commit(entry)
        self._runner.apply(entry)

    async def take_turn(self) -> None:
        link, engine = self._link, self._runner.engine
        due, longest = (
            (math.inf, RETRY_SECONDS) if self._absence else (engine.next_due, _LONGEST_SLEEP)
        )
        sleep = min(max(0.0, due - self._clock.now()), longest)
        batch = await link.receive(sleep)
        if not batch and self._absence is None:
            # Silence is a reading too, but only on a link that would have brought one.
            is_heard, batch = await link.hear(), await link.receive(0)
            if not (is_heard or batch):
                return

        now, by = self._clock.now(), self._clock.take_step()
        before, self._listened_until = self._listened_until + by, now
        if by:
            await self._runner.take(
                Entry([Turn(engine.present.now + by, timers=False, clock_set_by=by)])
            )
        is_overdue = now - before - sleep > _ABSENCE_SECONDS  # after a stall, or a full disk
        if is_overdue and self._absence is None:
            self._absence = Absence(before, self._service.setup)
        if self._absence is not None:
            batch, due = await self._catch_up(self._absence, now, batch), now
        if self._absence is None:
            if batch or now >= due:
                await self._take(now, batch)
            if self._is_said_offline:  # by another daemon under the same prefix
                self._runner.say(self._online)
            self._is_said_offline = self._may_have_forgotten = False

    async def _catch_up(
        self, absence: Absence, now: float, batch: list[Incoming]
    ) -> list[Incoming]:
        """Take the messages that waited, and return those that did not."""
        end = absence.end_in(batch)
        if batch or end is not None:
            await self._take(now, batch[:end])
        if end is not None:
            self._absence, self._lost_markers = None, self._lost_markers + absence.lost_markers
            return batch[end:]
        if absence.is_marker_overdue and not self._link.backlog:
            self._runner.say(absence.next_marker())
        return []

    async def _take(self, now: float, batch: list[Incoming]) -> None:
        turns = [self._turn(now, messages) for messages in _slices(batch)]
        turns[-1].timers, routes, prefix = (
            True,
            self._service.setup.routes,
            self._service.setup.topics.prefix,
        )
        ours = [m for m in batch if m.topic.startswith(prefix) and routes.is_own_traffic(m.topic)]
        self._service.health.received += len(batch) - len(ours)
        for status in (message for message in ours if message.topic == self._online.topic):
            if not status.retain:
                self._is_said_offline = status.payload == b"offline"
            elif self._may_have_forgotten and status.payload == b"online":
                # Had the broker outlived our last connection, it would have published our will.
                # So it has come back from a save, which may lack our newest results.
                turns[-1].announce = True
        for turn in turns:
            await self._runner.take(Entry([turn]))

    def _turn(self, now: float, messages: list[Incoming]) -> Turn:
        since = self._absence.since if self._absence else None
        return Turn(
            now, messages, False, since, clock_is_unsure=self._clock.is_unsure, has_session=True
        )


def _slices(batch: list[Incoming]) -> Iterator[list[Incoming]]:
    start = size = 0
    for index, message in enumerate(batch):
        size += len(message.payload)
        if size > _ENTRY_BYTES and index > start:
            yield batch[start:index]
            start, size = index, len(message.payload)
    yield batch[start:]
