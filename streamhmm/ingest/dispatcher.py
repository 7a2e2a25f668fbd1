"""Ingest's way in: each message goes to the steppers whose topic it is, at its time of arrival."""

import math
from collections.abc import Callable, Hashable, Iterator

from streamhmm.ingest import backlog
from streamhmm.ingest.present import CLOCK_WAS_SET_BACK, Gap, Lost, Present, Turn
from streamhmm.ingest.routes import Routes
from streamhmm.ingest.stepper import Handler, Stepper
from streamhmm.protocol.messages import Incoming
from streamhmm.protocol.topics import stream_name

_ROUTE_BYTES = 32 << 20  # of topics remembered
_BACKLOG_AT_ONCE, _BACKLOG_BYTES_AT_ONCE = 4096, 1 << 18
_DOUBT_EVERY = 60.0  # seconds at most, while the broker goes on dropping messages
_OLD_READINGS_AT_MOST = 600.0  # seconds for which ticks wait
_CLOCK_WAIT, _CLOCK_POLL = 90.0, 1.0  # seconds
_WORTH_THE_WAIT = 20  # messages

# A handler, what it needs to know, the stream that the topic names, and whose handler it is.
_Handling = tuple[Handler, object, str | None, Stepper]


class Dispatcher:
    def __init__(
        self,
        routes: Routes,
        steppers: dict[str, Stepper],
        present: Present,
        announce: Callable[[], None] = lambda: None,
    ) -> None:
        self.steppers, self._routes, self.present = steppers, routes, present
        self._announce = announce
        self._known: dict[str, tuple[_Handling, ...]] = {}
        self._known_bytes = 0

    @property
    def next_due(self) -> float:
        """When a turn is needed with no message. If very much is due, it stays in the past."""
        if self.present.gap is not None:
            return self.present.now + (_CLOCK_POLL if self._awaits_clock else 0.0)
        due = min([stepper.timers.next for stepper in self.steppers.values()])
        return max(due, self.present.ticks_wait_until)

    @property
    def _awaits_clock(self) -> bool:
        """Until our clock is set we cannot tell how long we were away, nor spread a backlog."""
        present, gap = self.present, self.present.gap
        return (
            present.clock_is_unsure
            and gap is not None
            and gap.awaits_clock
            and len(gap.live) < _BACKLOG_AT_ONCE
            and present.now < gap.end + _CLOCK_WAIT
            and sum([not message.retain for message in gap.undated]) >= _WORTH_THE_WAIT
        )

    def process(self, turn: Turn) -> None:
        present, steppers = self.present, self.steppers.values()
        for stepper in steppers:
            stepper.begin_turn()
        self._move_to(turn)
        if turn.announce:
            self._announce()
        if present.gap is not None:
            self._cross(present.gap, turn)
        else:
            if turn.lost and abs(turn.now - present.doubted_at) >= _DOUBT_EVERY:
                self._doubt(turn.lost, turn.now)
            self._deliver(turn.now, None, turn.messages)
        if turn.has_session and present.gap is None:
            present.heard_all_since = min(present.heard_all_since, turn.now)
        may_tick = turn.timers and present.gap is None and present.ticks_wait_until <= turn.now
        for stepper in steppers:
            if turn.is_last:
                stepper.finish()
            elif may_tick and stepper.timers.next <= turn.now:
                stepper.advance()
            stepper.batch.flush()
        if present.made_up and may_tick and self.next_due > turn.now:
            present.made_up = None

    def _move_to(self, turn: Turn) -> None:
        present, by = self.present, turn.clock_set_by
        if turn.now < present.now + by - CLOCK_WAS_SET_BACK:
            by = turn.now - present.now
        if by > 0 and present.gap is not None and self._awaits_clock:  # so this time has passed
            present.gap.end, present.now = present.gap.end + by, present.now + by
            present.gap.live = [(time + by, each) for time, each in present.gap.live]
            present.unheard += by
        elif by:
            self._set_clock(by)
        if turn.absent_since is not None:
            since = min(turn.now, max(present.now, turn.absent_since))
            present.gap = present.gap or Gap(
                since, turn.now, awaits_clock=not present.clock_is_unsure
            )
            present.unheard += turn.now - since
            if present.gap.is_over:  # away again, before the last backlog was taken
                present.gap.start, present.gap.is_over = since, False
            present.gap.end = turn.now
        if turn.expect_old:
            present.ticks_wait_at_most = turn.now + _OLD_READINGS_AT_MOST
            present.ticks_wait_until = turn.now + 1
        present.now, present.clock_is_unsure = turn.now, turn.clock_is_unsure

    def _set_clock(self, by: float) -> None:
        """No time has passed, so all that we know by our clock moves with it."""
        present = self.present
        present.now, present.unheard = present.now + by, present.unheard + by
        present.ticks_wait_until = present.ticks_wait_at_most = 0.0
        present.made_up, present.heard_all_since = None, present.heard_all_since + by
        if gap := present.gap:
            gap.start, gap.end = gap.start + by, gap.end + by
            gap.dated = [(time + by, lasts, each) for time, lasts, each in gap.dated]
            gap.live = [(time + by, each) for time, each in gap.live]
        for stepper in self.steppers.values():
            stepper.set_clock(by)

    def _cross(self, gap: Gap, turn: Turn) -> None:
        """Keep a backlog until it is whole, and then take it a part at a time."""
        gap.lost = max(gap.lost, turn.lost)
        start = self.present.made_up[0] if self.present.made_up else gap.start
        self.present.made_up = start, gap.end
        if turn.absent_since is not None:
            backlog.keep(gap, [*(each for _, each in gap.live), *turn.messages], self._stream_of)
            gap.live = []
        else:
            gap.live += [(turn.now, message) for message in turn.messages]
        if turn.absent_since is None and not self._awaits_clock:
            if not gap.is_over:
                gap.is_over = True
                self._doubt(gap.lost, gap.start)
                backlog.spread(gap, gap.end, self._stream_of)
            gap.dated += [(time, None, message) for time, message in gap.live]
            gap.live = []

        # More than comes in, so that it ends.
        most, taken = _BACKLOG_AT_ONCE + len(turn.messages), 0
        room = _BACKLOG_BYTES_AT_ONCE + sum([len(message.payload) for message in turn.messages])
        while taken < min(most, len(gap.dated)) and room > 0:
            time, lasts, message = gap.dated[taken]
            self._deliver(time, lasts, [message])
            taken, room = taken + 1, room - len(message.payload)
        del gap.dated[:taken]
        if gap.is_over and not gap.dated:
            if gap.lost == Lost.ANYTHING:  # so the backlog's last readings may not be the last
                self._doubt(gap.lost, gap.end, only_guessed=True)
            self.present.gap = None
            if self.present.heard_all_since < math.inf:
                self.present.heard_all_since = self.present.now

    def _doubt(self, lost: Lost, since: float, only_guessed: bool = False) -> None:
        self.present.doubted_at = self.present.now
        for stepper in self.steppers.values() if lost else ():
            stepper.doubt(lost, since, only_guessed)

    def _deliver(self, arrival: float, lasts: float | None, messages: list[Incoming]) -> None:
        present, known = self.present, self._known
        present.arrival, present.is_guess = arrival, lasts is not None
        present.guess_lasts = math.inf if lasts is None else lasts
        for message in messages:
            if (found := known.get(message.topic)) is None:
                found = self._learn(message.topic)
            for handle, detail, level, stepper in found:
                try:
                    handle(detail, level, message)
                except Exception as error:
                    stepper.fail(message.topic, error)

    def _stream_of(self, topic: str) -> Hashable | None:
        """A gateway's topic is for no one stream."""
        for route in self._routes.find(topic):
            is_gateway = route.kind == "availability" and route.level is None
            if route.decoder in self.steppers and not is_gateway:
                return route.decoder, stream_name(route.level, None)
        return None

    def _learn(self, topic: str) -> tuple[_Handling, ...]:
        self._known_bytes += 100 + len(topic)
        if self._known_bytes > _ROUTE_BYTES:
            self._known.clear()
            self._known_bytes = 0
        found = self._known[topic] = tuple(self._handlings(topic))
        return found

    def _handlings(self, topic: str) -> Iterator[_Handling]:
        for route in self._routes.find(topic):
            if route.kind == "birth":
                yield self._take_birth, None, None, next(iter(self.steppers.values()))
            else:
                stepper = self.steppers[route.decoder]
                yield *stepper.handler(route), route.level, stepper

    def _take_birth(self, _: None, __: None, message: Incoming) -> None:
        if message.payload == b"online" and not message.retain:
            self._announce()
