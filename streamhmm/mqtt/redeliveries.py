"""Recognises messages that a broker sends again because it missed our acknowledgement."""

import struct
from array import array
from typing import Self
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from streamhmm.protocol.messages import Incoming

_IDS = 65535  # Packet ids run from 1 to this, then start again.
_HALF = _IDS // 2
_LONGEST_SPAN = _IDS - 1
_LOW_IDS = 16
_RARE = 16  # A checksum that so few ids have does not meet its own id by chance.
_STEPS_THAT_SHOW_A_COUNTER = 8
_SKIPPED, _BLANK = 0, 1  # Checksums of an id that we never saw, and of a message with no topic.
_HEADER = struct.Struct("<HHHQ?Q")


class Redeliveries:
    """A pure function of the calls made to it, so replaying a journal restores it.

    Mosquitto numbers a session's messages with a counter, and repeats one with its number and
    the DUP flag. Other brokers take the lowest free id, and there an equal reading under the same
    id may be new. Once ids have fallen back like that, every message passes until they have
    counted up for half their range: a duplicate does less harm than a loss.
    """

    def __init__(self) -> None:
        self.dropped = 0  # Messages that the broker numbered and never sent, in all sessions.
        self._checksums = array("I", bytes(4 * _IDS))  # By id modulo _IDS.
        self._newest = 0
        self._span = 0  # How many ids, up to the newest, have a checksum from this lap.
        self._reach = _HALF  # How far behind the newest an id is taken to be old.
        self._steps = 0  # How often ids have gone up by one since they last fell back.
        self._reuses_ids = False

    def connected(self, session_present: bool) -> None:
        self._reach = _HALF
        if not session_present:
            self._newest = self._span = self._steps = 0
            self._reuses_ids = False

    def sift(self, batch: list[Incoming]) -> list[Incoming]:
        """The messages that are new, without the blank copies that `Link.subscribe` can cause."""
        fresh, checksums = [], self._checksums
        for message in batch:
            if packet_id := message.packet_id:
                checksum = crc32(message.payload, crc32(message.topic.encode(), _BLANK))
                if message.duplicate and self._has_seen(packet_id, checksum):
                    continue
                if packet_id == self._newest + 1:
                    self._span += 1
                    self._steps += 1
                    self._newest = packet_id
                elif not (message.duplicate and self._fills_gap(packet_id)):
                    self._jump(packet_id)
                    self._newest = packet_id
                checksums[packet_id % _IDS] = checksum
            if message.topic:
                fresh.append(message)
        return fresh

    def dump(self) -> bytes:
        span = min(self._span, _LONGEST_SPAN)
        header = _HEADER.pack(
            self._newest, span, self._reach, self._steps, self._reuses_ids, self.dropped
        )
        return header + self._ring()[self._slots(self._newest, span)].astype("<u4").tobytes()

    @classmethod
    def load(cls, dumped: bytes) -> Self:
        self = cls()
        header = _HEADER.unpack_from(dumped)
        self._newest, self._span, self._reach, self._steps, self._reuses_ids, self.dropped = header
        checksums = np.frombuffer(dumped, "<u4", self._span, _HEADER.size)
        self._ring()[self._slots(self._newest, self._span)] = checksums
        return self

    @property
    def _trusted(self) -> bool:
        return not self._reuses_ids or self._steps >= _HALF

    def _has_seen(self, packet_id: int, checksum: int) -> bool:
        behind = (self._newest - packet_id) % _IDS
        if behind >= min(self._span, _LONGEST_SPAN) or not self._trusted:
            return False
        if self._checksums[packet_id % _IDS] not in (checksum, _BLANK):
            return False
        # While it sends a large backlog, Mosquitto can fall more than half a lap behind our
        # acknowledgements. An id that far back is instead ahead only if the broker has dropped
        # messages. Where it has been doing so, the content decides.
        if behind >= self._reach:
            lap = self._ring()[self._slots(self._newest, min(self._span, _LONGEST_SPAN))]
            if _SKIPPED in lap and not 0 < np.count_nonzero(lap == checksum) <= _RARE:
                return False
        self._reach = max(behind, _HALF)
        return True

    def _fills_gap(self, packet_id: int) -> bool:
        """Mosquitto may drop a packet that it counts as sent, and repeats it when we reconnect."""
        is_recent = (self._newest - packet_id) % _IDS < min(self._span, _HALF)
        return is_recent and self._trusted and self._checksums[packet_id % _IDS] == _SKIPPED

    def _jump(self, packet_id: int) -> None:
        self._reach = _HALF
        ahead = (packet_id - self._newest) % _IDS
        # A pool of ids that had grown past half their range also comes back to its first.
        fell_back = not 0 < ahead <= _HALF or (packet_id == 1 and ahead > 1)
        if not self._span or fell_back:
            self._reuses_ids = not self._trusted or (self._span > 0 and packet_id <= _LOW_IDS)
            self._span, self._steps = 1, 0
            return
        self._span += ahead
        self._ring()[self._slots(packet_id, ahead)] = _SKIPPED
        if self._trusted and self._steps >= _STEPS_THAT_SHOW_A_COUNTER:
            self.dropped += ahead - 1

    def _ring(self) -> NDArray[np.uint32]:
        return np.frombuffer(self._checksums, np.uint32)

    @staticmethod
    def _slots(last: int, count: int) -> NDArray[np.intp]:
        return np.arange(last - count + 1, last + 1) % _IDS
