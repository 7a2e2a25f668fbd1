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
_LONGEST_SLEEP = 5.0  # so that a change of the machine's clock is noticed


class Session:
    def __init__(
        self, link: Link, runner: Runner, clock: MachineClock, service: ServiceState
    ) -> None:
        self._link, self._runner, self._clock, self._service = link, runner, clock, service
        self._online = Outgoing(service.setup.topics.status, b"online", qos=1, retain=True)
        self._absence: Absence | None = None
        self._listened_until = math.inf
        self._is_greeting = True

    async def begin(self) -> None:
        """Note the new connection, before anything is taken from it."""
        is_back, now = self._link.session_present, self._clock.now()
        if self._runner.engine.present.now:  # or this is our very first start
            self._absence = Absence(-math.inf, self._service.setup)
        turn = self._turn(now, [], timers=False)
        turn.clock_set_by = self._clock.take_step()
        turn.lost, turn.announce = Lost.QOS_0 if is_back else Lost.ANYTHING, not is_back
        turn.expect_old = True
        await self._runner.commit(greeting := Entry([turn], note=is_back))
        self._runner.apply(greeting)

    def greet(self) -> None:
        """Once subscribed. A reading that is sent after `online` comes after the marker."""
        self._runner.attach(
            self._link, *([self._absence.marker] if self._absence else []), self._online
        )
        self._listened_until = self._clock.now()

    async def note_end(self) -> None:
        """Put on record until when we were listening."""
        if self._absence is None and self._listened_until < math.inf:
            self._runner.detach()
            until = self._listened_until + (by := self._clock.take_step())
            await self._runner.commit(entry := Entry([Turn(until, timers=False, clock_set_by=by)]))
            self._runner.apply(entry)

    async def take_turn(self) -> None:
        link, engine = self._link, self._runner.engine
        due = math.inf if self._absence else engine.next_due
        sleep = min(
            max(0.0, due - self._clock.now()), RETRY_SECONDS if self._absence else _LONGEST_SLEEP
        )
        batch = await link.receive(sleep)
        if not batch and self._clock.now() >= due:
            # Silence is a reading too, but only on a link that would have brought one.
            is_heard, batch = await link.hear(), await link.receive(0)
            if not (is_heard or batch):
                return

        now, by = self._clock.now(), self._clock.take_step()
        before, self._listened_until = self._listened_until + by, now
        if (
            self._absence is None and now - before - sleep > _ABSENCE_SECONDS
        ):  # a stall, a full disk
            self._absence = Absence(before, self._service.setup)
            self._runner.say(self._absence.marker)
        if by:
            if self._absence:
                self._absence.since = min(self._absence.since, before)
            await self._runner.take(
                Entry([Turn(engine.present.now + by, timers=False, clock_set_by=by)])
            )

        if (absence := self._absence) is not None:
            end = absence.end_in(batch)
            if batch or end is not None:
                await self._take(now, batch[:end])
            if end is None:
                if not link.backlog and absence.is_marker_overdue():
                    self._runner.say(absence.marker)
                return
            self._absence, self._is_greeting, batch, due = None, False, batch[end:], now
        if batch or now >= due:
            await self._take(now, batch)
        self._is_greeting = False

    async def _take(self, now: float, batch: list[Incoming]) -> None:
        ours = [message for message in batch if message.topic == self._online.topic]
        markers = self._absence is not None and any(
            m.topic == self._absence.marker.topic for m in batch
        )
        self._service.health.received += len(batch) - len(ours) - markers
        *earlier, last = (self._turn(now, messages, timers=False) for messages in _slices(batch))
        last.timers = True
        # Had the broker outlived our last connection, it would have published our will. So it has
        # come back from a save that may lack our newest results.
        last.announce = (
            self._is_greeting
            and self._link.session_present
            and any(m.retain and m.payload == b"online" for m in ours)
        )
        for turn in (*earlier, last):
            await self._runner.take(Entry([turn]))
        # Another daemon under the same prefix has left, and we are still here.
        if self._absence is None and any(m.payload == b"offline" and not m.retain for m in ours):
            self._runner.say(self._online)

    def _turn(self, now: float, messages: list[Incoming], timers: bool) -> Turn:
        turn = Turn(now, messages, timers, clock_is_unsure=self._clock.is_unsure)
        turn.absent_since = self._absence.since if self._absence else None
        return turn


def _slices(batch: list[Incoming]) -> Iterator[list[Incoming]]:
    start = size = 0
    for index, message in enumerate(batch):
        size += len(message.payload)
        if size > _ENTRY_BYTES and index > start:
            yield batch[start:index]
            start, size = index, len(message.payload)
    yield batch[start:]
