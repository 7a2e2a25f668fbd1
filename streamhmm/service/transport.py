"""An MQTT session as a runner's transport. An entry's note says if a new connection found one."""

from streamhmm.ingest.present import Lost, Turn
from streamhmm.mqtt import Link, Redeliveries
from streamhmm.runner.journal import Entry
from streamhmm.runner.runner import Transport


class SessionTransport(Transport):
    def __init__(self) -> None:
        self.redeliveries, self.redelivered = Redeliveries(), 0

    def sift(self, entry: Entry) -> list[Turn]:
        if entry.note is not None:
            self.redeliveries.connected(session_present=entry.note)
        for turn in entry.turns:
            dropped, rollbacks = self.redeliveries.dropped, self.redeliveries.rollbacks
            count, turn.messages = len(turn.messages), self.redeliveries.sift(turn.messages)
            self.redelivered += count - len(turn.messages)
            if self.redeliveries.dropped > dropped:
                turn.lost = Lost.ANYTHING
            if self.redeliveries.rollbacks > rollbacks:
                turn.lost, turn.announce = Lost.ANYTHING, True
        return entry.turns

    async def acknowledge(self, link: Link, entry: Entry) -> None:
        for turn in entry.turns:
            link.acknowledge(turn.messages)

    def dump(self) -> bytes:
        return self.redeliveries.dump()

    def load(self, dumped: bytes) -> None:
        self.redeliveries = Redeliveries.load(dumped)
