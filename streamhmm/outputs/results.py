"""Where the engine's results go: messages to publish, counts, and whoever is watching."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from streamhmm.config.setup import DecoderSetup
from streamhmm.inference.bank import Filtered, Piece
from streamhmm.ingest.steps import Steps
from streamhmm.protocol.messages import Outgoing
from streamhmm.protocol.results import Error


class Observer:
    """Sees results as they are made. It must be quick, and change nothing."""

    def stepped(self, decoder: DecoderSetup, steps: Steps, filtered: Filtered) -> None:
        """A batch went through the kernels."""

    def decided(self, decoder: DecoderSetup, stream: str, piece: Piece) -> None:
        """A piece of path is final."""

    def reported(self, error: Error) -> None:
        """Trouble with a message, within the rate limit."""


@dataclass(eq=False)
class Results:
    messages: list[Outgoing] = field(default_factory=list)
    observers: list[Observer] = field(default_factory=list)
    estimates_wanted: bool = True
    estimated: int = 0  # probabilities in the estimates since the last `take`
    window_bytes: int = 0  # of all streams' undecided steps, in memory or not
    failures: list[Exception] = field(default_factory=list)  # of observers, for the log

    # By decoder and kind: steps, impossible, forced, episodes, duplicates, gaps; and trouble.
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    trouble: Counter[tuple[str, str]] = field(default_factory=Counter)

    def tell(self, news: Callable[[Observer], None]) -> None:
        """An observer that fails misses this news, and costs no result."""
        for observer in self.observers:
            try:
                news(observer)
            except Exception as error:
                self.failures.append(error)

    def take(self) -> list[Outgoing]:
        messages, self.messages, self.estimated = self.messages, [], 0
        return messages
