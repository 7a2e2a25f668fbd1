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
_MANY = 10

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
    on_topic, length = Counter(message.topic for message in queued), end - gap.start
    streams = {topic: stream_of(topic) for topic in on_topic}
    counts = Counter(streams[message.topic] for message in queued)
    taken: Counter[Hashable] = Counter()
    for message in queued:
        stream, count = streams[message.topic], on_topic[message.topic]
        taken[stream] += 1
        # The last of many comes at the end, so that its hold is still there when we are back.
        share = taken[stream] / (counts[stream] + (counts[stream] < _MANY))
        time = gap.start if stream is None else gap.start + share * length
        gap.dated.append((time, length / (count + 1) ** 2 if count >= _MANY else math.inf, message))
    gap.start, gap.size = end, 0
    gap.undated = [message for message in gap.undated if message.retain]
    if gap.is_over or len(gap.undated) > _MOST_MESSAGES // 2:
        gap.dated += [(end, math.inf, message) for message in gap.undated]
        gap.undated = []
