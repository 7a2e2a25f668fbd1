"""Recognises repeats by their order and content, where packet ids cannot be trusted.

A broker repeats the messages whose acknowledgements it missed, which are a run of those that we
took. New readings can be equal to such a run, so it counts as a repeat only if that is unlikely:
no other stretch of the history is like it, and either one of its topics never says the same
twice, or it holds many changes of value. Anything less is doubt, and the readings are kept.
"""

from array import array
from itertools import compress
from typing import Annotated

import msgspec
import numpy as np

from streamhmm.mqtt.checksums import occurs_once, pack, unpack
from streamhmm.protocol.messages import Incoming

_OF_THIS_CONNECTION, _OF_EARLIER_CONNECTIONS = 1 << 14, 1 << 15  # messages remembered
_TRIMMED_AT_ONCE = 1024
_FEWEST_DIFFERENT, _MOST_COMPARED = 8, 64  # readings that show that a topic never says the same
_FEWEST_CHANGES = 8
_SHORTEST_UNFINISHED_RUN = 4  # of renumbered messages, where a batch ends before the run does
_LONGEST_PAUSE = 1024  # new messages in a row, after which unflagged repeats are over

Count = Annotated[int, msgspec.Meta(ge=0)]


class Run(msgspec.Struct, forbid_unknown_fields=True):
    """A place in the history from which messages may be coming again."""

    start: Count
    is_renumbered: bool = False


class HistoryState(msgspec.Struct, forbid_unknown_fields=True):
    ids: bytes = b""
    topics: bytes = b""
    checksums: bytes = b""
    earlier: Count = 0  # how many of these came in earlier connections
    expected: Run | None = None  # what follows the last repeat
    pause_left: Count = 0


class MessageHistory:
    def __init__(self, state: HistoryState) -> None:
        columns = state.ids, state.topics, state.checksums
        self._columns = [array("I", unpack(each).tobytes()) for each in columns]
        self._ids, self._topics, self._checksums = self._columns
        if len({*map(len, columns)}) > 1 or state.earlier > len(self._ids):
            raise ValueError("the history of messages does not add up")
        self._earlier, self._expected = state.earlier, state.expected
        self._pause_left = state.pause_left

    def state(self) -> HistoryState:
        ids, topics, checksums = map(pack, self._columns)
        return HistoryState(ids, topics, checksums, self._earlier, self._expected, self._pause_left)

    def connected(self) -> None:
        self._forget(0, len(self._ids) - _OF_EARLIER_CONNECTIONS)
        self._earlier, self._expected, self._pause_left = len(self._ids), None, _LONGEST_PAUSE

    def add(self, ids: list[int], topics: list[int], checksums: list[int]) -> None:
        for column, values in zip(self._columns, (ids, topics, checksums), strict=True):
            column.fromlist(values)
        self._pause_left = max(self._pause_left - len(ids), 0)
        if len(self._ids) - self._earlier > _OF_THIS_CONNECTION + _TRIMMED_AT_ONCE:
            self._forget(self._earlier, len(self._ids) - _OF_THIS_CONNECTION)

    def add_new(
        self, messages: list[Incoming], topics: list[int], checksums: list[int], *, flagged: bool
    ) -> set[int]:
        """Gives the places of the others. `flagged`: the broker sets DUP on its repeats."""
        ids, found, start = [message.packet_id for message in messages], set[int](), 0
        while start < len(ids):
            unflagged = not flagged and self._pause_left > 0
            # As a connection opens, aedes sends new messages both at once and from its queue.
            if unflagged and self._is_first_again(checksums[start]):
                self._ids[-1] = ids[start]
                found.add(start)
                start += 1
                continue
            part = slice(start, _first_reuse(ids, start) if unflagged else len(ids))
            if unflagged and not start and checksums[:1] == checksums[1:2]:
                part = slice(0, 1) if len(self._ids) == self._earlier else part
            columns = [ids[part], topics[part], checksums[part]]
            if repeats := self._repeats(messages[part], checksums[part], unflagged):
                found.update([start + place for place in repeats])
                is_new = [place not in repeats for place in range(part.stop - start)]
                columns = [list(compress(column, is_new)) for column in columns]
            self.add(*columns)
            start = part.stop
        return found

    def _is_first_again(self, checksum: int) -> bool:
        """Only at the head of aedes's queue can the two copies get different ids."""
        is_second = len(self._ids) == self._earlier + 1 and self._checksums[-1] == checksum
        return is_second and self._is_telling(self._earlier, self._earlier + 1)

    def _repeats(self, messages: list[Incoming], checksums: list[int], unflagged: bool) -> set[int]:
        places = [place for place, each in enumerate(messages) if unflagged or each.duplicate]
        if not places:
            return set()
        ids = [messages[place].packet_id for place in places]
        contents = [checksums[place] for place in places]
        known = np.array(self._ids, np.uint32)
        found, at = set[int](), 0
        while at < len(places):
            # Acknowledgements go in order, so after one repeat the next in the history is due.
            run = self._expected
            if not (is_repeat := bool(length := self._length(run, ids, contents, at))):
                may_be_renumbered = at == 0 and messages[places[0]].duplicate
                run = self._last_run(contents) if may_be_renumbered else None
                if run is None and len(uses := np.flatnonzero(known == ids[at])):
                    run = Run(int(uses[-1]))
                if run and (length := self._length(run, ids, contents, at)):
                    is_repeat = self._is_telling(run.start, run.start + length)
            if run and is_repeat:
                found.update(places[at : at + length])
                stop = run.start + length
                self._expected = None if stop == self._earlier else Run(stop, run.is_renumbered)
                self._pause_left = _LONGEST_PAUSE + len(messages)
            at += length or 1
        return found

    def _length(self, run: Run | None, ids: list[int], contents: list[int], at: int) -> int:
        """How many messages from `at` on follow the history from the run's start on."""
        if run is None:
            return 0
        end = self._earlier if run.start < self._earlier else len(self._ids)
        most = max(min(len(ids) - at, end - run.start), 0)
        for step in range(most):
            has_id = run.is_renumbered or ids[at + step] == self._ids[run.start + step]
            if not has_id or contents[at + step] != self._checksums[run.start + step]:
                return step
        return most

    def _last_run(self, contents: list[int]) -> Run | None:
        """RabbitMQ renumbers its repeats, but they are the last that we took before connecting."""
        earlier, wanted = self._checksums[: self._earlier], array("I", contents)
        for start in np.flatnonzero(np.asarray(earlier) == contents[0]).tolist():
            length = min(len(wanted), len(earlier) - start)
            is_enough = start + length == len(earlier) or length >= _SHORTEST_UNFINISHED_RUN
            if is_enough and earlier[start : start + length] == wanted[:length]:
                return Run(start, is_renumbered=True)
        return None

    def _is_telling(self, start: int, stop: int) -> bool:
        topics, checksums = np.array(self._topics, np.uint32), np.array(self._checksums, np.uint32)
        if not occurs_once(checksums[start:stop], checksums):
            return False
        changes = 0
        for topic in set(self._topics[start:stop]):
            places = np.flatnonzero(topics[:stop] == topic)
            said = checksums[places]
            if _FEWEST_DIFFERENT <= len(last := said[-_MOST_COMPARED:]) == len(np.unique(last)):
                return True
            changes += int(np.count_nonzero((said[1:] != said[:-1]) & (places[1:] >= start)))
            if changes >= _FEWEST_CHANGES:
                return True
        return False

    def _forget(self, start: int, stop: int) -> None:
        if stop > start:
            for column in self._columns:
                del column[start:stop]
            if self._expected is not None and self._expected.start >= start:
                self._expected = None


def _first_reuse(ids: list[int], start: int) -> int:
    seen = set()
    for place in range(start, len(ids)):
        if ids[place] in seen:
            return place
        seen.add(ids[place])
    return len(ids)
