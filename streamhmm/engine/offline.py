"""Running the engine over a recording, with the recording's times as its clock."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from operator import itemgetter

from streamhmm.engine.engine import Engine
from streamhmm.protocol.messages import Incoming, Outgoing

_TICKS_AT_ONCE = 256  # through a long silence
_MESSAGES_AT_ONCE = 4096  # of those that share a time
_LONGEST_SILENCE = 200_000  # ticks; a longer one is taken as a time when nothing was running


def run(engine: Engine, recording: Iterable[tuple[float, Incoming]]) -> Iterator[list[Outgoing]]:
    """Yield what a daemon would publish, and end every episode at the last message."""
    ticks = [decoder.config.tick for decoder in engine.setup.decoders.values()]
    tick = min((tick for tick in ticks if tick), default=math.inf)
    for now, arrivals in groupby(recording, key=itemgetter(0)):
        while (due := engine.next_due) < now <= due + _LONGEST_SILENCE * tick:
            stride = due + _TICKS_AT_ONCE * tick
            yield engine.process([], max(stride if stride < now else due, engine.outlet.now))
        messages = map(itemgetter(1), arrivals)
        while len(batch := list(islice(messages, _MESSAGES_AT_ONCE))) == _MESSAGES_AT_ONCE:
            yield engine.process(batch, now, timers=False)
        yield engine.process(batch, now)
    yield engine.finish()
