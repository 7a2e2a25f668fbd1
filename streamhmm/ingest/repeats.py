"""Telling a reading that we have already seen from a new one, by what it carries."""

from typing import TypeVar
from zlib import crc32

import msgspec

IDS_REMEMBERED = 256
_TOPICS_REMEMBERED = 64

# For each topic, checksums of its last payload and of the last that came as retained.
Seen = dict[str, tuple[int, int]]
_Note = TypeVar("_Note")


def remember(by_topic: dict[str, _Note], topic: str, note: _Note) -> None:
    if len(by_topic) >= _TOPICS_REMEMBERED:
        del by_topic[next(iter(by_topic))]
    by_topic[topic] = note


def is_repeated_retained(
    seen: Seen, topic: str, payload: bytes, retained: bool, is_level: bool
) -> bool:
    """Note a message, and say whether the broker is only showing us its retained one again.

    A live message does not say whether it was retained, so the first one may have been. Where a
    reading only sets a held level, taking an old one again costs less than missing a change.
    """
    checksum = crc32(payload)
    if (known := seen.get(topic)) is None:
        remember(seen, topic, (checksum, checksum))
        return False
    if not retained:
        seen[topic] = checksum, known[1]
        return False
    is_old = checksum == known[0] or (checksum == known[1] and not is_level)
    seen[topic] = known[0] if is_old else checksum, checksum
    return is_old


class IdCounter(msgspec.Struct, gc=False):
    """A device's message ids. Its newest is `last`."""

    last: int
    inputs: list[str]  # in the order in which their values are summed
    checksums: bytes = b""  # four bytes for each id up to `last`, and zeros for one that never came

    def admit(self, id: int, content: bytes, certain: bool) -> int | None:
        """None for a duplicate, and otherwise how many ids were skipped before this one.

        A device that restarts may well send the same id 0 with the same value as before. That
        counts as new, unless there are other grounds to be `certain` that it is a repeat.
        """
        checksum, behind = (crc32(content) or 1).to_bytes(4, "little"), self.last - id
        if behind < 0:
            skipped = bytes(4 * min(-behind - 1, IDS_REMEMBERED))
            self.last = id
            self.checksums = (self.checksums + skipped + checksum)[-4 * IDS_REMEMBERED :]
            return -behind - 1

        at = len(self.checksums) - 4 * (behind + 1)
        known = self.checksums[at : at + 4] if at >= 0 else None
        if known == checksum and (id or not behind or certain):
            return None
        if id and not behind:
            return None
        if id and known == bytes(4):  # it was only late
            self.checksums = self.checksums[:at] + checksum + self.checksums[at + 4 :]
        else:  # the counter has restarted
            self.last, self.checksums = id, checksum
        return 0
