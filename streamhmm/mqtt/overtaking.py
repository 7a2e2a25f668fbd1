"""Marks messages that a broker sends again only after newer ones.

Most brokers begin a connection with what was in flight. NATS goes on with new messages, and sends
the others when their time is up, 30 s later by default.
"""

import msgspec

from streamhmm.protocol.messages import Incoming

_MOST_TOPICS = 1 << 16  # Past this, every topic counts as one that has had a newer message.


class Overtaking(msgspec.Struct, forbid_unknown_fields=True):
    topics: set[int] = set()  # checksums of those with a message newer than any that may be resent
    is_first: bool = False  # The connection has had no message yet.
    is_owed: bool = False  # It began by passing over some ids, and those have not come.

    def connected(self) -> None:
        self.is_first = True
        if not self.is_owed:
            self.topics.clear()

    def mark(self, messages: list[Incoming], ids: list[int], topics: list[int]) -> None:
        """Takes every message with a packet id, repeats too."""
        if self.is_first:
            self.is_first, self.is_owed = False, not messages[0].duplicate
        if not [message for message in messages if message.duplicate or message.retain]:
            self.is_owed = self.is_owed and 1 not in ids  # NATS starts again once nothing is owed.
            if len(self.topics) < _MOST_TOPICS:
                self.topics.update(topics)
            return
        for message, topic in zip(messages, topics, strict=True):
            is_full = len(self.topics) >= _MOST_TOPICS
            if message.duplicate or message.packet_id == 1:
                self.is_owed = False
            if message.duplicate:
                message.late |= is_full or topic in self.topics
            elif not (message.retain or is_full):
                self.topics.add(topic)
