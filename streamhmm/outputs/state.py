"""The `state` topic, which changes only on evidence: once another state has led for long enough."""

import msgspec

from streamhmm.ingest.fields import has_evidence
from streamhmm.ingest.steps import Mark
from streamhmm.outputs.base import ByRow, DecodedBatch, Output, Stream
from streamhmm.protocol.messages import Outgoing
from streamhmm.protocol.results import State
from streamhmm.times import format_time


class Shown(msgspec.Struct, omit_defaults=True, gc=False):
    published: State | None = None
    rival: str = ""  # another state that has led for `rival_steps`
    rival_steps: int = 0


class StateOutput(Output[Shown]):
    kind, memory_type = "state", Shown

    def stepped(self, batch: DecodedBatch) -> ByRow:
        memory, leaders, stop = self.memory, batch.leaders, 0
        for stream, count in zip(batch.steps.streams, batch.steps.counts, strict=True):
            start, stop = stop, stop + count
            shown = memory.get(stream.name) or memory.setdefault(stream.name, Shown())
            state = shown.published and shown.published.state
            for row in range(start, stop):
                if (leaders[row] != state or shown.rival_steps) and self._wins(shown, batch, row):
                    if not state:
                        yield from ((row, message) for message in self._introduction(stream))
                    yield row, self.message(stream, shown.published, retain=True)
                    state = leaders[row]

    def _wins(self, shown: Shown, batch: DecodedBatch, row: int) -> bool:
        leader, filtered = batch.leaders[row], batch.filtered
        marks, values = batch.steps.marks.get(row, 0), batch.steps.values[row].tolist()
        if marks & Mark.LATE or filtered.impossible.item(row) or not has_evidence(values):
            return False
        if marks & Mark.DOUBTED and shown.published:
            return False
        probability = max(filtered.probabilities[row].tolist())
        is_shown = shown.published is not None and shown.published.state == leader
        if is_shown or probability < self.settings.state_confidence:
            shown.rival_steps = 0
            return False
        shown.rival, shown.rival_steps = leader, 1 + shown.rival_steps * (leader == shown.rival)
        if shown.rival_steps < self.settings.state_steps:
            return False
        when = (
            batch.episodes[row],
            filtered.step.item(row),
            format_time(batch.steps.times.item(row)),
        )
        is_guess = marks & (Mark.GUESSED | Mark.AFTER_GUESS) > 0
        shown.published = State(*when, leader, probability, is_guess)
        shown.rival, shown.rival_steps = "", 0
        return True

    def _introduction(self, stream: Stream) -> list[Outgoing]:
        if (discovery := self.setup.discovery) is None:
            return []
        estimates = self.settings.estimates != "off"
        return discovery.announce(self.decoder.name, stream.name, self.states, estimates)

    def introduce(self, stream: Stream) -> State | None:
        """Tell Home Assistant of a stream that has a state, and return that."""
        if published := self.memory.get(stream.name, Shown()).published:
            self.results.messages += self._introduction(stream)
        return published

    def announce(self, stream: Stream) -> None:
        if published := self.introduce(stream):
            self.results.messages.append(self.message(stream, published, retain=True))
