"""All outputs of one decoder."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any

from streamhmm.config.setup import DecoderSetup, Setup
from streamhmm.errors import quoted
from streamhmm.ingest.present import Present
from streamhmm.outputs.anomaly import AnomalyOutput
from streamhmm.outputs.availability import AvailabilityOutput
from streamhmm.outputs.base import DecodedBatch, Output, Stream
from streamhmm.outputs.errors import ErrorOutput
from streamhmm.outputs.estimate import EstimateOutput
from streamhmm.outputs.path import PathOutput
from streamhmm.outputs.state import StateOutput
from streamhmm.protocol.messages import Outgoing


class Outputs:
    def __init__(
        self, setup: Setup, decoder: DecoderSetup, errors: ErrorOutput, present: Present
    ) -> None:
        self.decoder, self.present, self._errors = decoder, present, errors
        self.bank, self.results = decoder.model.bank(decoder.settings.max_window), errors.results
        self.topics = setup.topics
        context = setup, decoder, self.bank, self.results
        self.path, self.state = PathOutput(*context), StateOutput(*context)
        self.availability = AvailabilityOutput(*context)
        # The order of one step's messages.
        self._all: list[Output[Any]] = [
            self.path,
            AnomalyOutput(*context),
            EstimateOutput(*context),
            self.state,
            self.availability,
        ]

    def stepped(self, batch: DecodedBatch) -> None:
        """Publish what a batch gave, in the order in which it happened."""
        by_row: list[tuple[int, Outgoing]] = []
        for output in self._all:
            try:
                by_row += output.stepped(batch)
            except Exception as error:  # which costs this output one batch
                self.report(output.kind, "internal", quoted(error))
        by_row.sort(key=itemgetter(0))
        self.results.messages += map(itemgetter(1), by_row)

    def report(self, topic: str, kind: str, reason: str) -> None:
        self._errors.report(self.present.now, self.decoder.name, topic, kind, reason)

    def end_episode(self, stream: Stream) -> None:
        """If it has begun."""
        if self.bank.next_step(stream.slot):
            for output in self._all:
                output.end_episode(stream)
            stream.episode, stream.is_carried = stream.episode + 1, False

    def introduce(self, stream: Stream) -> None:
        """Tell Home Assistant of a stream, without saying its state again."""
        self.state.introduce(stream)
        self.availability.announce(stream)

    def announce(self, stream: Stream) -> None:
        for output in reversed(self._all):
            output.announce(stream)

    def memories(self, name: str) -> dict[str, Any]:
        return {each.kind: each.memory[name] for each in self._all if name in each.memory}

    def restore(self, stream: Stream, saved: Mapping[str, Any], same_model: bool) -> None:
        for output in self._all:
            if output.kind in saved:
                output.restore(stream, output.recall(saved), same_model)
        self.path.shorten(stream, self.decoder.settings.max_window)

    def forget(self, name: str) -> None:
        for output in self._all:
            output.memory.pop(name, None)
