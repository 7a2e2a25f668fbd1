"""The `path` topic: final pieces of the Viterbi path, every so many steps or seconds."""

import math
from typing import Any

import msgspec

from streamhmm.inference.bank import Piece
from streamhmm.ingest.timers import Timers
from streamhmm.outputs.base import ByRow, DecodedBatch, Output, Stream
from streamhmm.protocol.messages import Outgoing
from streamhmm.protocol.results import Path, segments


class Untraced(msgspec.Struct, gc=False):
    """Only for a stream with steps that no traceback has covered."""

    due: float
    steps: int = 0


class PathOutput(Output[Untraced]):
    kind, memory_type = "path", Untraced

    def __init__(self, *context: Any) -> None:
        super().__init__(*context)
        self.timers = Timers()

    def stepped(self, batch: DecodedBatch) -> ByRow:
        for _, row, piece, provisional in batch.filtered.settled:
            # An episode ends before a row of its stream, and a window fills at one.
            ended = piece.reason == "ended"
            stream, episode = (
                batch.streams[row - 1 + ended],
                batch.episodes[row - 1 + ended] - ended,
            )
            yield row - 1 + ended, self._piece(stream, episode, piece, provisional)
        memory, every, full = self.memory, self.settings.traceback_every, {}
        for stream, count in zip(batch.steps.streams, batch.steps.counts, strict=True):
            if (untraced := memory.get(stream.name)) is None:
                untraced = memory[stream.name] = Untraced(batch.now + self.settings.traceback_after)
                self.timers.set(stream.name, untraced.due)
            untraced.steps += count
            if untraced.steps >= every:
                full[stream.name] = stream
        for stream in full.values():
            yield len(batch.streams), self.traceback(stream)

    def due(self, name: str) -> float:
        return self.memory[name].due if name in self.memory else math.inf

    def hurry(self, now: float) -> None:
        """The clock was set back, and no traceback should wait for it to come round again."""
        for name, untraced in self.memory.items():
            untraced.due = min(untraced.due, now)
            self.timers.set(name, untraced.due)

    def traceback(self, stream: Stream) -> Outgoing:
        del self.memory[stream.name]
        return self._piece(stream, stream.episode, *self.bank.decide(stream.slot))

    def end_episode(self, stream: Stream) -> None:
        self.memory.pop(stream.name, None)
        rest = self.bank.end(stream.slot)
        self.results.messages.append(self._piece(stream, stream.episode, rest, None))

    def restore(self, stream: Stream, memory: Untraced, same_model: bool) -> None:
        self.memory[stream.name] = memory
        self.timers.set(stream.name, memory.due)

    def make_room(self, stream: Stream) -> None:
        """In a window that is longer than `max_window` now allows."""
        for pieces in self.bank.relieve(stream.slot):
            self.results.messages.append(self._piece(stream, stream.episode, *pieces))

    def _piece(self, stream: Stream, episode: int, piece: Piece, rest: Piece | None) -> Outgoing:
        if piece.reason == "forced":
            self.results.counts[self.decoder.name, "forced"] += len(piece.states)
        elif piece.reason == "ended":
            self.results.counts[self.decoder.name, "episodes"] += 1
        self.results.tell(lambda observer: observer.decided(self.decoder, stream.name, piece))
        final, guess = segments(piece, self.states), segments(rest, self.states) if rest else []
        return self.message(
            stream, Path(episode, piece.start, piece.end, piece.reason, final, guess)
        )
