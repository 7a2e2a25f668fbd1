"""What packet ids reveal on a broker that numbers a whole session's messages with one counter.

Mosquitto does. It repeats a message under the same id with the DUP flag, skips the id of one that
it drops, and goes back to an earlier id when it has been restored from an older save.
"""

from array import array
from enum import StrEnum
from operator import attrgetter
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamhmm.mqtt.checksums import BLANK, occurs_once, pack, unpack
from streamhmm.protocol.messages import Incoming

_IDS = 65535  # Packet ids run from 1 to this, then start again.
_HALF = _IDS // 2
_LONGEST_SPAN = _IDS - 1
_LOW_IDS = 64  # where a broker that reuses ids starts
_LONGEST_OPENING_GAP = 4096  # NATS leaves one for what was in flight. A longer one is no count.
_RARE = 16  # A checksum that so few ids have does not meet its own id by chance.
_STEPS_THAT_SHOW_A_COUNTER = 8
_SKIPPED = 0  # in place of the checksum of an id that we never saw
_is_resent = attrgetter("duplicate")

Id = Annotated[int, msgspec.Meta(ge=0, le=_IDS)]
Count = Annotated[int, msgspec.Meta(ge=0)]


class Numbering(StrEnum):
    """What a session's ids have shown so far."""

    COUNTING = "counting"  # they have only counted up, as many brokers' do within a connection
    COUNTER = "counter"  # and a repeat has come in its turn with its id
    REUSED = "reused"  # they start again: RabbitMQ, NATS, HiveMQ
    RANDOM = "random"  # they start anywhere, and repeats may lack the DUP flag: aedes


class Rollback(msgspec.Struct, forbid_unknown_fields=True):
    """Ids that come for a second time, and so far with the same contents."""

    first: Id
    length: Id = 0
    is_repeat: bool = False


class IdState(msgspec.Struct, forbid_unknown_fields=True):
    numbering: Numbering = Numbering.COUNTING
    newest: Id = 0
    checksums: bytes = b""  # of this lap's ids, up to the newest; filled in only by `state`
    reach: Id = _HALF  # How far behind the newest an id is taken to be old.
    steps: Count = 0  # How often ids have gone up by one since they last fell back.
    is_new_session: bool = False  # and it has had no message yet
    is_first: bool = False  # The connection has had no message yet,
    is_opening: bool = False  # or only repeats from before the newest.
    has_gone_on: bool = False  # to a message without the DUP flag
    jumped: bool = False  # in this connection
    steady_connections: Count = 0  # in a row, each going on from the one before with no jump
    passes_over: bool = False  # The broker seems to go on past what was in flight, as NATS does.
    rollback: Rollback | None = None
    dropped: Count = 0
    rollbacks: Count = 0


class PacketIds:
    def __init__(self, state: IdState) -> None:
        self._state = state
        self._checksums = array("I", bytes(4 * _IDS))  # By id modulo _IDS.
        lap = unpack(state.checksums)[-_LONGEST_SPAN:]
        self._span = len(lap)  # How many ids, up to the newest, have a checksum from this lap.
        self._ring()[_slots(state.newest, len(lap))] = lap
        state.checksums = b""

    @property
    def numbering(self) -> Numbering:
        return self._state.numbering

    @property
    def is_trusted(self) -> bool:
        return self._state.numbering in (Numbering.COUNTING, Numbering.COUNTER)

    @property
    def dropped(self) -> int:
        return self._state.dropped

    @property
    def rollbacks(self) -> int:
        return self._state.rollbacks

    def state(self) -> IdState:
        return msgspec.structs.replace(self._state, checksums=pack(self._lap()))

    def connected(self, session_present: bool) -> None:
        state = self._state
        if not session_present:
            self._span = 0
            self._state = IdState(
                is_new_session=True, dropped=self.dropped, rollbacks=self.rollbacks
            )
            return
        if (rollback := state.rollback) and not rollback.is_repeat:
            self._rewind(_after(rollback.first, rollback.length))
        if not state.is_opening:
            state.steady_connections = 0 if state.jumped else state.steady_connections + 1
        # Chance can make a counter look like something else, and that must not last for good.
        if state.steady_connections >= 2 and not self.is_trusted:
            state.numbering = Numbering.COUNTING
        state.reach, state.rollback = _HALF, None
        state.jumped = state.has_gone_on = False
        state.is_first = state.is_opening = True

    def repeats(self, messages: list[Incoming], ids: list[int], checksums: list[int]) -> set[int]:
        """The places of those that have come before. Those that fill a gap are marked late."""
        state, found = self._state, set[int]()
        first, count = state.newest + 1, len(ids)
        is_usual = not (state.is_opening or state.is_new_session) and first + count <= _IDS
        is_usual = is_usual and ids == [*range(first, first + count)]
        if is_usual and not any(map(_is_resent, messages)):
            self._checksums[first : first + count] = array("I", checksums)
            self._advance(ids[-1], count)
            state.has_gone_on = True
            return found
        place, dropped = 0, state.dropped
        while place < count:
            if length := self._follow_rollback(messages, checksums, place):
                if state.rollback and state.rollback.is_repeat:
                    found.update(range(place, place + length))
            elif self._take(messages[place], checksums[place]):
                found.add(place)
            place += length or 1
            state.is_first = False
        # A broker that was only writing out of turn has made up for its gaps by now.
        state.dropped = max(state.dropped, dropped) if self.is_trusted else dropped
        return found

    def _take(self, message: Incoming, checksum: int) -> bool:
        """Whether it is a repeat."""
        state, packet_id = self._state, message.packet_id
        is_out_of_turn = message.duplicate and state.has_gone_on  # which Mosquitto never is
        if is_out_of_turn and self.is_trusted:
            state.numbering, state.passes_over = Numbering.COUNTING, True
        if message.duplicate and self._has_seen(packet_id, checksum):
            state.numbering = Numbering.COUNTING if state.passes_over else Numbering.COUNTER
            state.is_opening &= packet_id != state.newest  # so the broker has not gone back
            return True
        if packet_id == _after(state.newest, 1):
            self._advance(packet_id, 1)
        elif self._fills_gap(packet_id):
            message.late = message.duplicate and not is_out_of_turn  # `Overtaking` marks those
            state.dropped -= not message.duplicate
        else:
            if is_out_of_turn and self.is_trusted:
                state.numbering = Numbering.REUSED
            self._jump(packet_id, message.duplicate)
        self._checksums[packet_id % _IDS] = checksum
        state.is_opening = state.is_new_session = False
        state.has_gone_on |= not message.duplicate
        return False

    def _advance(self, newest: int, steps: int) -> None:
        self._span += steps
        self._state.steps += steps
        self._state.newest = newest

    def _behind(self, packet_id: int) -> int | None:
        """How far it is behind the newest, if that is within this lap of a trusted counter."""
        behind = (self._state.newest - packet_id) % _IDS
        return behind if self.is_trusted and behind < min(self._span, _LONGEST_SPAN) else None

    def _has_seen(self, packet_id: int, checksum: int) -> bool:
        state = self._state
        # RabbitMQ begins every connection with 1, whichever message that is.
        if (behind := self._behind(packet_id)) is None or (state.is_first and packet_id == 1):
            return False
        seen = self._checksums[packet_id % _IDS]
        if seen == _SKIPPED or (seen != checksum and BLANK not in (seen, checksum)):
            return False
        # While it sends a large backlog, Mosquitto can fall more than half a lap behind our
        # acknowledgements. An id that far back is instead ahead only if the broker has dropped
        # messages. Where it has been doing so, the content decides.
        if behind >= state.reach:
            lap = self._lap()
            if _SKIPPED in lap and not 0 < np.count_nonzero(lap == checksum) <= _RARE:
                return False
        state.reach = max(behind, _HALF)
        return True

    def _fills_gap(self, packet_id: int) -> bool:
        """Mosquitto may drop a packet that it counts as sent, and repeats it when we reconnect."""
        behind = self._behind(packet_id)
        is_recent = behind is not None and behind < _HALF
        return is_recent and self._checksums[packet_id % _IDS] == _SKIPPED

    def _follow_rollback(self, messages: list[Incoming], checksums: list[int], start: int) -> int:
        """How many messages from `start` on have the ids and contents of a stretch of this lap.

        They are a backlog that comes again if no other stretch is like it. Otherwise they may be
        new and equal readings under old ids.
        """
        state, message = self._state, messages[start]
        behind = self._behind(message.packet_id)
        is_restart = state.is_first and message.packet_id == 1
        may_begin = state.is_opening and (is_restart or not message.duplicate)
        if behind is None or not (state.rollback or may_begin):
            state.rollback = None
            return 0
        rollback = state.rollback or Rollback(message.packet_id)
        length = self._extend(rollback, messages[start:], checksums[start:])
        if state.rollback is None:
            # Only the contents can tell these from a broker that starts again, or from a gap.
            if (is_restart or behind >= _HALF) and not rollback.is_repeat:
                return 0
            state.rollbacks += not message.duplicate
        state.rollback = rollback if length else None
        if not length:
            self._rewind(message.packet_id)
        return length

    def _extend(self, rollback: Rollback, messages: list[Incoming], checksums: list[int]) -> int:
        before = rollback.length
        for message, checksum in zip(messages, checksums, strict=True):
            packet_id = _after(rollback.first, rollback.length)
            if message.packet_id != packet_id or self._behind(packet_id) is None:
                break
            # A retained message answers our subscription, so all that was saved has come by then.
            is_answer = message.retain and not message.duplicate
            if is_answer or self._checksums[packet_id % _IDS] != checksum:
                break
            rollback.length += 1
        if rollback.length > before and not rollback.is_repeat:
            run = self._ring()[_slots(rollback.first + rollback.length - 1, rollback.length)]
            is_telling = rollback.first != 1 or len(set(run)) > 1
            rollback.is_repeat = is_telling and occurs_once(run, self._lap())
        return rollback.length - before

    def _rewind(self, next_id: int) -> None:
        newest = _after(next_id, -1)
        self._span = max(min(self._span, _LONGEST_SPAN) - (self._state.newest - newest) % _IDS, 0)
        self._state.newest = newest

    def _jump(self, packet_id: int, is_resent: bool) -> None:
        state = self._state
        ahead = (packet_id - state.newest) % _IDS
        # A pool of ids that had grown past half their range also comes back to its first.
        fell_back = not 0 < ahead <= _HALF or packet_id == 1
        if state.is_new_session:
            state.numbering = Numbering.REUSED if packet_id <= _LOW_IDS else Numbering.RANDOM
        elif state.newest and fell_back and packet_id <= (_LOW_IDS if self.is_trusted else 1):
            state.numbering = Numbering.REUSED
        elif state.newest and self.is_trusted:
            if state.is_first and not 0 < ahead <= _LONGEST_OPENING_GAP:
                state.numbering = Numbering.REUSED if is_resent else Numbering.RANDOM
            elif self._shows_drops():
                state.dropped += max(ahead - 1, 0)
        if fell_back or not self._span or not self.is_trusted:
            self._span, state.steps = 1, 0
        else:
            self._span += ahead
            self._ring()[_slots(packet_id, ahead)] = _SKIPPED
        state.newest, state.reach, state.jumped = packet_id, _HALF, True

    def _shows_drops(self) -> bool:
        """Whether a gap here is a loss. NATS begins a connection past what was in flight."""
        state = self._state
        is_counter = state.numbering is Numbering.COUNTER
        state.passes_over |= state.is_first and not (is_counter or state.dropped)
        if state.passes_over and not state.has_gone_on:
            return False
        return is_counter or state.steps >= _STEPS_THAT_SHOW_A_COUNTER

    def _lap(self) -> NDArray[np.uint32]:
        return self._ring()[_slots(self._state.newest, min(self._span, _LONGEST_SPAN))]

    def _ring(self) -> NDArray[np.uint32]:
        return np.frombuffer(self._checksums, np.uint32)


def _after(packet_id: int, steps: int) -> int:
    return (packet_id + steps - 1) % _IDS + 1


def _slots(last: int, count: int) -> NDArray[np.intp]:
    return np.arange(last - count + 1, last + 1) % _IDS
