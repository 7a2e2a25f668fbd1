"""Marks messages that a broker sends again only after newer ones on their topic.

Most brokers begin a connection with what was in flight. NATS goes on with new messages, and sends
the others when their time is up, 30 s later by default, which may be in a later connection.
"""

import msgspec

from streamhmm.protocol.messages import Incoming

_MOST_TOPICS = 1 << 16  # Past this, every topic counts as one that has had a newer message.


class Overtaking(msgspec.Struct, forbid_unknown_fields=True):
    topics: set[int] = set()  # checksums of those with a message newer than any that may be resent
    last_id: int = 0  # of the last message that came in its turn
    is_first: bool = False  # The connection has had no message yet.
    is_owed: bool = False  # A connection began by passing over ids, and nothing was resent since.

    def connected(self) -> None:
        self.is_first = True
        if not self.is_owed:
            self.topics.clear()

    def mark(self, messages: list[Incoming], topics: list[int]) -> None:
        """Takes every message with a packet id, repeats too."""
        if self.is_first:
            self.is_first = False
            self.is_owed |= messages[0].packet_id > self.last_id + 1
        if not [message for message in messages if message.duplicate or message.retain]:
            self.last_id = messages[-1].packet_id
            if len(self.topics) < _MOST_TOPICS:
                self.topics.update(topics)
            return
        for message, topic in zip(messages, topics, strict=True):
            is_full = len(self.topics) >= _MOST_TOPICS
            if message.duplicate:
                message.late |= is_full or topic in self.topics
                self.is_owed = False
            elif not (message.retain or is_full):
                self.topics.add(topic)
            if not (message.duplicate and self.topics):
                self.last_id = message.packet_id
