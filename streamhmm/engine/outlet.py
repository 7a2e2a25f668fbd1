"""Where the engine's results go: messages to publish, counts, and whoever is watching."""

from collections import Counter
from dataclasses import dataclass, field

from streamhmm.config.setup import DecoderSetup, Setup
from streamhmm.engine.batch import Rows
from streamhmm.engine.stream import Stream
from streamhmm.inference.bank import Filtered, Piece
from streamhmm.protocol.messages import Outgoing
from streamhmm.protocol.results import Error, encode
from streamhmm.times import format_time

_REPORT_BURST, _REPORTS_PER_SECOND = 50.0, 1.0  # for each kind of trouble
_LONGEST_TOPIC = 512


class Observer:
    """Sees results as they are made. It must be quick, and change nothing."""

    def stepped(self, decoder: DecoderSetup, rows: Rows, steps: Filtered) -> None:
        """A batch went through the kernels. Its streams still have their old episodes."""

    def decided(self, decoder: DecoderSetup, stream: Stream, piece: Piece) -> None:
        """A piece of path is final."""

    def reported(self, error: Error) -> None:
        """Trouble with a message, within the rate limit."""


@dataclass
class _Allowance:
    reports: float = _REPORT_BURST
    counted_at: float = 0.0
    suppressed: int = 0


@dataclass(eq=False)
class Outlet:
    setup: Setup
    now: float = 0.0
    messages: list[Outgoing] = field(default_factory=list)
    observers: list[Observer] = field(default_factory=list)
    estimates_wanted: bool = True

    # By decoder and kind: steps, impossible, forced, episodes, duplicates, gaps; and trouble.
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    trouble: Counter[tuple[str, str]] = field(default_factory=Counter)
    _allowances: dict[str, _Allowance] = field(default_factory=dict)

    def take(self) -> list[Outgoing]:
        messages, self.messages = self.messages, []
        return messages

    def pong(self, token: str) -> None:
        self.messages.append(Outgoing(self.setup.topics.pong, encode({"token": token}), qos=1))

    def report(self, decoder: str, topic: str, kind: str, reason: str) -> None:
        self.trouble[decoder, kind] += 1
        allowance = self._allowances.setdefault(kind, _Allowance(counted_at=self.now))
        earned = max(0.0, self.now - allowance.counted_at) * _REPORTS_PER_SECOND
        allowance.reports, allowance.counted_at = (
            min(_REPORT_BURST, allowance.reports + earned),
            self.now,
        )
        if allowance.reports < 1:
            allowance.suppressed += 1
            return
        time = format_time(self.now)
        error = Error(topic[:_LONGEST_TOPIC], reason, kind, time, decoder, allowance.suppressed)
        allowance.reports, allowance.suppressed = allowance.reports - 1, 0
        self.messages.append(Outgoing(self.setup.topics.errors, encode(error)))
        for observer in self.observers:
            observer.reported(error)
