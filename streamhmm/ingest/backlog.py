"""Messages that waited at the broker while we were away: when did each arrive?

They are kept until the last has come, and each stream's are then spread in order over the gap.
How long each value lasted is unknown, and a dip that is held too long becomes a pause. So each of
many counts only for the shortest spacing that so many random times would have, which for n of them
is the gap over (n + 1) squared. A few are changes that lasted, and each holds until the next.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable

from streamhmm.ingest.present import Gap
from streamhmm.protocol.messages import Incoming

_MOST_MESSAGES, _MOST_BYTES = 250_000, 32 << 20
_FEW = 10

StreamOf = Callable[[str], Hashable | None]  # the stream that a topic is for


def keep(gap: Gap, messages: list[Incoming], stream_of: StreamOf) -> None:
    """If very many come, those so far take the first half of the gap."""
    gap.undated += messages
    gap.size += sum([len(message.topic) + len(message.payload) for message in messages])
    if len(gap.undated) > _MOST_MESSAGES or gap.size > _MOST_BYTES:
        spread(gap, (gap.start + gap.end) / 2, stream_of)


def spread(gap: Gap, end: float, stream_of: StreamOf) -> None:
    """A retained message is the broker's newest, wherever in the backlog it was sent to us."""
    queued = [message for message in gap.undated if not message.retain]
    streams = {topic: stream_of(topic) for topic in dict.fromkeys(m.topic for m in queued)}
    left = Counter(streams[message.topic] for message in queued)
    parts = {stream: count + 1 for stream, count in left.items()}
    for message in queued:
        stream = streams[message.topic]
        spacing = (end - gap.start) / parts[stream]
        time = gap.start if stream is None else end - left[stream] * spacing
        left[stream] -= 1
        lasts = spacing / parts[stream] if parts[stream] > _FEW else math.inf
        gap.dated.append((time, lasts, message))
    gap.start, gap.size = end, 0
    gap.undated = [message for message in gap.undated if message.retain]
    if gap.is_over or len(gap.undated) > _MOST_MESSAGES // 2:
        gap.dated += [(end, math.inf, message) for message in gap.undated]
        gap.undated = []
