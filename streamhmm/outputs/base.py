"""What an output is given, and what it provides."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, cast

import msgspec

from streamhmm.config.setup import DecoderSetup, Setup
from streamhmm.inference.bank import Bank, Filtered
from streamhmm.ingest.feed import Feed
from streamhmm.ingest.steps import Steps
from streamhmm.outputs.results import Results
from streamhmm.protocol.messages import Outgoing
from streamhmm.protocol.results import encode


class Stream(Feed, gc=False):
    episode: int = 0
    slot: int = -1  # in its decoder's bank
    active: float = 0.0  # when it last took a step
    is_carried: bool = False  # its episode starts from earlier beliefs, and not from the model's


class DecodedBatch(NamedTuple):
    """A batch that has been through the kernels. The lists have an entry for each row."""

    now: float
    steps: Steps
    filtered: Filtered
    streams: list[Stream]
    episodes: list[int]
    leaders: list[str]  # the likeliest state


Memory = TypeVar("Memory", bound=msgspec.Struct)
ByRow = Iterable[tuple[int, Outgoing]]


class Output(Generic[Memory]):
    """Its memory of a stream is stored under `kind`, so that name and the fields' names stay."""

    kind: ClassVar[str]  # also the last level of its topic
    memory_type: ClassVar[Any]

    def __init__(self, setup: Setup, decoder: DecoderSetup, bank: Bank, results: Results) -> None:
        self.setup, self.decoder, self.bank, self.results = setup, decoder, bank, results
        self.settings, self.states = decoder.settings, decoder.model.states
        self.prefix = setup.topics.of(decoder.name, "", "").removesuffix("/")
        self.memory: dict[str, Memory] = {}

    def stepped(self, batch: DecodedBatch) -> ByRow:
        """The messages for a batch, each with the row that it follows."""
        return ()

    def end_episode(self, stream: Stream) -> None:
        """The stream's next step starts another episode."""

    def announce(self, stream: Stream) -> None:
        """Say again what a broker is meant to remember."""

    @classmethod
    def recall(cls, saved: Mapping[str, Any]) -> Memory | None:
        stored = saved.get(cls.kind)
        return None if stored is None else cast(Memory, msgspec.convert(stored, cls.memory_type))

    def restore(self, stream: Stream, memory: Memory, same_model: bool) -> None:
        self.memory[stream.name] = memory

    def message(self, stream: Stream, result: object, retain: bool = False) -> Outgoing:
        return Outgoing(f"{self.prefix}{stream.name}/{self.kind}", encode(result), 1, retain)
