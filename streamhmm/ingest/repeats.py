"""Telling a reading that we have already seen from a new one, by what it carries."""

from typing import Literal, TypeVar
from zlib import crc32

import msgspec

from streamhmm.protocol.messages import Incoming

IDS_REMEMBERED = 256
_TOPICS_REMEMBERED = 64

# For each topic: checksums of its newest payload and of the one that the broker retains, and how
# we know the second. A live message does not say if it was retained, so the first may have been.
Seen = dict[str, tuple[int, int, int]]
PERHAPS, _SHOWN, _RETAINS_ALL = range(3)

News = Literal["new", "first", "same", "older"]
_Note = TypeVar("_Note")


def remember(by_topic: dict[str, _Note], topic: str, note: _Note) -> None:
    if len(by_topic) >= _TOPICS_REMEMBERED:
        del by_topic[next(iter(by_topic))]
    by_topic[topic] = note


def note_message(
    seen: Seen, message: Incoming, missed: bool = False, is_heard: bool = False
) -> News:
    """A retained message may be the same as our newest, or older than that.

    `missed`: we have been away, and a change that we did not hear of is likelier than a guess.
    `is_heard`: we have missed nothing, so it cannot be newer.
    """
    if message.late:
        return "new"  # but not the newest
    topic, retained, checksum = message.topic, message.retain, crc32(message.payload)
    if (known := seen.get(topic)) is None:
        remember(seen, topic, (checksum, checksum, _SHOWN if retained else PERHAPS))
        return "first"
    newest, kept, how = known
    if not retained:
        seen[topic] = checksum, kept, how
        return "new"
    if checksum == newest:
        seen[topic] = checksum, checksum, max(how, _SHOWN if checksum == kept else _RETAINS_ALL)
        return "same"
    is_older = is_heard or (checksum == kept and (how == _SHOWN or (how == PERHAPS and not missed)))
    seen[topic] = newest if is_older else checksum, checksum, max(how, _SHOWN)
    return "older" if is_older else "new"


def is_said_again(seen: Seen, message: Incoming) -> bool:
    """Whether it is a live message like the one before on its topic."""
    known = seen.get(message.topic)
    return known is not None and not message.retain and known[0] == crc32(message.payload)


class IdCounter(msgspec.Struct, omit_defaults=True, gc=False):
    """A device's message ids. Its newest is `last`."""

    last: int
    inputs: list[str]  # in the order in which their values are summed
    checksums: bytes = b""  # four bytes for each id up to `last`, and zeros for one that never came
    is_stuck: bool = False  # different readings have come under its newest id

    def admit(self, id: int, content: bytes, certain: bool) -> int | None:
        """None for a duplicate, and otherwise how many ids were skipped before this one.

        A device that restarts may well send the same id 0 with the same value as before, and one
        whose id is stuck does so all the time. That counts as new, unless there are other grounds
        to be `certain` that it is a repeat.
        """
        checksum, behind = (crc32(content) or 1).to_bytes(4, "little"), self.last - id
        if behind < 0:
            skipped = bytes(4 * min(-behind - 1, IDS_REMEMBERED))
            self.last, self.is_stuck = id, False
            self.checksums = (self.checksums + skipped + checksum)[-4 * IDS_REMEMBERED :]
            return -behind - 1

        at = len(self.checksums) - 4 * (behind + 1)
        known = self.checksums[at : at + 4] if at >= 0 else None
        if known == checksum and (certain or ((id or not behind) and not self.is_stuck)):
            return None
        if id and known == bytes(4):  # it was only late
            self.checksums = self.checksums[:at] + checksum + self.checksums[at + 4 :]
        else:  # the counter has restarted, or does not count
            self.last, self.checksums, self.is_stuck = id, checksum, not behind
        return 0
