"""Messages that have arrived and that nobody has taken yet."""

from streamhmm.protocol.messages import Incoming

BATCH_MESSAGES = 4096
BATCH_BYTES = 1 << 21
# The most unacknowledged messages that we let a broker send.
RECEIVE_MAXIMUM = 16384


class Inbox:
    def __init__(self) -> None:
        self.messages: list[Incoming] = []
        self._bytes = 0

    @property
    def full(self) -> bool:
        """There is enough to work on, so the broker can keep the rest."""
        return len(self.messages) >= 2 * BATCH_MESSAGES or self._bytes >= 2 * BATCH_BYTES

    @property
    def overflowing(self) -> bool:
        """There is too much to read on even for an answer that we are waiting for."""
        return len(self.messages) >= 4 * RECEIVE_MAXIMUM or self._bytes >= 16 * BATCH_BYTES

    def add(self, messages: list[Incoming]) -> None:
        self.messages += messages
        self._bytes += _size(messages)

    def take(self) -> list[Incoming]:
        if len(self.messages) <= BATCH_MESSAGES and self._bytes <= BATCH_BYTES:
            batch, self.messages, self._bytes = self.messages, [], 0
            return batch
        batch = self.messages[:BATCH_MESSAGES]
        while (size := _size(batch)) > BATCH_BYTES and len(batch) > 1:
            del batch[len(batch) // 2 :]
        del self.messages[: len(batch)]
        self._bytes -= size
        return batch


def _size(messages: list[Incoming]) -> int:
    return sum([len(message.topic) + len(message.payload) for message in messages])
