"""Recognises messages that a broker sends again. In doubt a message is new.

Packet ids decide while the broker numbers them with one counter (`packet_ids`). Otherwise order
and content do (`history`).
"""

from typing import Self

import msgspec

from streamhmm.mqtt.checksums import checksums_of
from streamhmm.mqtt.history import HistoryState, MessageHistory
from streamhmm.mqtt.overtaking import Overtaking
from streamhmm.mqtt.packet_ids import IdState, Numbering, PacketIds
from streamhmm.protocol.messages import Incoming


class _SavedRedeliveries(msgspec.Struct, forbid_unknown_fields=True):
    ids: IdState
    history: HistoryState
    overtaking: Overtaking


class Redeliveries:
    """A pure function of the calls made to it, so replaying a journal restores it."""

    def __init__(self, ids: IdState | None = None) -> None:
        self._ids = PacketIds(ids or IdState())
        self._history, self._overtaking = MessageHistory(HistoryState()), Overtaking()

    @property
    def dropped(self) -> int:
        """Messages that the broker numbered and never sent, in all sessions."""
        return self._ids.dropped

    @property
    def rollbacks(self) -> int:
        """How often the broker has come back as it was at an earlier time."""
        return self._ids.rollbacks

    def connected(self, session_present: bool) -> None:
        self._ids.connected(session_present)
        if not session_present:
            self._history, self._overtaking = MessageHistory(HistoryState()), Overtaking()
        self._history.connected()
        self._overtaking.connected()

    def sift(self, batch: list[Incoming]) -> list[Incoming]:
        """The messages that are new, without the blank copies that `Link.subscribe` can cause.

        Sets `late` on those that newer ones have overtaken.
        """
        numbered = [message for message in batch if message.packet_id]
        if numbered and (repeats := {id(numbered[place]) for place in self._repeats(numbered)}):
            batch = [message for message in batch if id(message) not in repeats]
        return [message for message in batch if message.topic]

    def dump(self) -> bytes:
        saved = _SavedRedeliveries(self._ids.state(), self._history.state(), self._overtaking)
        return msgspec.msgpack.encode(saved, order="deterministic")

    @classmethod
    def load(cls, dumped: bytes) -> Self:
        """Raises msgspec.DecodeError if it is not what `dump` gave."""
        self = cls()
        try:
            saved = msgspec.msgpack.decode(dumped, type=_SavedRedeliveries)
            self._ids, self._history = PacketIds(saved.ids), MessageHistory(saved.history)
            self._overtaking = saved.overtaking
        except ValueError as error:
            raise msgspec.DecodeError(f"the record of packet ids: {error}") from None
        return self

    def _repeats(self, messages: list[Incoming]) -> set[int]:
        ids = [message.packet_id for message in messages]
        topics, checksums = checksums_of(messages)
        was_counter = self._ids.numbering is Numbering.COUNTER
        repeats = self._ids.repeats(messages, ids, checksums)
        self._overtaking.mark(messages, topics)
        if self._ids.numbering is Numbering.COUNTER:
            if not was_counter:
                self._history = MessageHistory(HistoryState())  # which ids make needless
            return repeats

        # Retained messages and blank copies have no fixed place in the order.
        places = [place for place, each in enumerate(messages) if each.topic and not each.retain]
        if repeats or len(places) < len(messages):
            places = [place for place in places if place not in repeats]
            messages = [messages[place] for place in places]
            ids, topics, checksums = (
                [each[n] for n in places] for each in (ids, topics, checksums)
            )
        if self._ids.is_trusted:
            self._history.add(ids, topics, checksums)
            return repeats
        flagged = self._ids.numbering is Numbering.REUSED
        found = self._history.add_new(messages, topics, checksums, flagged=flagged)
        return repeats | {places[each] for each in found}
