"""Running the engine over a recording, with the recording's times as its clock."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from streamhmm.engine.engine import Engine
from streamhmm.wire.messages import Incoming, Outgoing

_TICKS_AT_ONCE = 256  # through a long silence
_LONGEST_SILENCE = 200_000  # ticks; a longer one is taken as a time when nothing was running


def run(engine: Engine, recording: Iterable[tuple[float, Incoming]]) -> Iterator[list[Outgoing]]:
    """Yield what a daemon would publish, and end every episode at the last message."""
    ticks = [decoder.config.tick for decoder in engine.setup.decoders.values()]
    tick = min((tick for tick in ticks if tick), default=math.inf)
    for now, arrivals in groupby(recording, key=itemgetter(0)):
        while (due := engine.next_due) < now <= due + _LONGEST_SILENCE * tick:
            stride = due + _TICKS_AT_ONCE * tick
            yield engine.process([], max(stride if stride < now else due, engine.outlet.now))
        yield engine.process([message for _, message in arrivals], now)
    yield engine.finish()
