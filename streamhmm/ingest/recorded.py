"""Running over a recording, with the recording's times as the clock."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from operator import itemgetter
from typing import Protocol

from streamhmm.ingest.dispatcher import Dispatcher
from streamhmm.ingest.present import Turn
from streamhmm.protocol.messages import Incoming

_TICKS_AT_ONCE = 256  # through a long silence
_MESSAGES_AT_ONCE = 4096  # of those that share a time
_LONGEST_SILENCE = 200_000  # ticks; a longer one is taken as a time when nothing was running


class Timed(Protocol):
    @property
    def next_due(self) -> float: ...


def turns(
    dispatcher: Dispatcher, recording: Iterable[tuple[float, Incoming]], timers: Timed | None = None
) -> Iterator[Turn]:
    """The turns that a daemon would take. Process each before asking for the next."""
    ticks = [stepper.plan.settings.tick for stepper in dispatcher.steppers.values()]
    tick = min(filter(None, ticks), default=math.inf)
    for now, arrivals in groupby(recording, key=itemgetter(0)):
        while (due := (timers or dispatcher).next_due) < now <= due + _LONGEST_SILENCE * tick:
            stride = due + _TICKS_AT_ONCE * tick
            yield Turn(max(stride if stride < now else due, dispatcher.present.now))
        messages = map(itemgetter(1), arrivals)
        while len(batch := list(islice(messages, _MESSAGES_AT_ONCE))) == _MESSAGES_AT_ONCE:
            yield Turn(now, batch, timers=False)
        yield Turn(now, batch)
    yield Turn(dispatcher.present.now, timers=False, is_last=True)
