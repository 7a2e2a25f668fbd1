"""Ingest's way in: each message goes to the steppers whose topic it is."""

from collections.abc import Callable, Iterator

import msgspec

from streamhmm.ingest.routes import Routes
from streamhmm.ingest.stepper import Handler, Present, Stepper
from streamhmm.protocol.messages import Incoming

_ROUTE_BYTES = 32 << 20  # of topics remembered
CLOCK_WAS_SET_BACK = 60.0  # seconds; a smaller step back is just waited out

# A handler, what it needs to know, the stream that the topic names, and whose handler it is.
_Handling = tuple[Handler, object, str | None, Stepper]


class Turn(msgspec.Struct, omit_defaults=True):
    """The messages that have arrived by `now`. The same turns always give the same steps."""

    now: float
    messages: list[Incoming] = []
    timers: bool = True  # then do what has fallen due
    after_absence: bool = False  # a backlog may follow, and ticks wait for it
    announce: bool = False  # the broker has lost its retained messages
    is_last: bool = False  # a recording ends here, and so does every stream


class Dispatcher:
    def __init__(
        self,
        routes: Routes,
        steppers: dict[str, Stepper],
        present: Present,
        announce: Callable[[], None] = lambda: None,
    ) -> None:
        self.steppers, self._routes, self._present = steppers, routes, present
        self._announce = announce
        self._known: dict[str, tuple[_Handling, ...]] = {}
        self._known_bytes = 0

    @property
    def now(self) -> float:
        return self._present.now

    @property
    def next_due(self) -> float:
        """When a turn is needed with no message. If very much is due, it stays in the past."""
        due = min([stepper.timers.next for stepper in self.steppers.values()])
        return max(due, self._present.backlog.over_at)

    def process(self, turn: Turn) -> None:
        present, known, steppers = self._present, self._known, self.steppers.values()
        before, present.now = present.now, turn.now
        is_set_back = turn.now < before - CLOCK_WAS_SET_BACK
        for stepper in steppers if is_set_back else ():
            stepper.set_back()
        if turn.after_absence or (is_set_back and present.backlog.over_at > turn.now):
            present.backlog.expect(turn.now)
        if turn.announce:
            self._announce()
        for message in turn.messages:
            if (found := known.get(message.topic)) is None:
                found = self._learn(message.topic)
            for handle, detail, level, stepper in found:
                try:
                    handle(detail, level, message)
                except Exception as error:
                    stepper.fail(message.topic, error)
        for stepper in steppers:
            if turn.is_last:
                stepper.finish()
            elif turn.timers and max(stepper.timers.next, present.backlog.over_at) <= turn.now:
                stepper.advance()
            stepper.batch.flush()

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
