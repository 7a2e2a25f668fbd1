"""The `path` topic: final pieces of the Viterbi path, every so many steps or seconds."""

import math
from bisect import bisect_right
from typing import Any

import msgspec

from streamhmm.inference.bank import Piece
from streamhmm.ingest.steps import Mark
from streamhmm.ingest.timers import Timers
from streamhmm.outputs.base import ByRow, DecodedBatch, Output, Stream
from streamhmm.protocol.messages import Outgoing
from streamhmm.protocol.results import Path, Segment, segments

_APPROXIMATE = Mark.GUESSED | Mark.UNSEEN | Mark.DOUBTED
_MOST_SEGMENTS = 256  # in a message, which keeps it within what brokers take
_WINDOW_BYTES, _LEAST_WINDOW = 128 << 20, 16  # of all streams' undecided steps


class Undecided(msgspec.Struct, omit_defaults=True, gc=False):
    due: float = math.inf  # for a traceback
    steps: int = 0  # since the last
    approximate: list[int] | None = None  # steps, as the start and the end of each run


class PathOutput(Output[Undecided]):
    kind, memory_type = "path", Undecided

    def __init__(self, *context: Any) -> None:
        super().__init__(*context)
        self.timers = Timers()
        self._step_bytes = 2 * sum(self.bank.states.values()) + 8

    def stepped(self, batch: DecodedBatch) -> ByRow:
        memory, settings, full = self.memory, self.settings, {}
        for stream, count in zip(batch.steps.streams, batch.steps.counts, strict=True):
            undecided = memory.get(stream.name) or memory.setdefault(stream.name, Undecided())
            if not undecided.steps:
                undecided.due = batch.now + settings.traceback_after
                self.timers.set(stream.name, undecided.due)
            undecided.steps += count
            if undecided.steps >= settings.traceback_every:
                full[stream.name] = stream
        self.results.window_bytes += self._step_bytes * len(batch.streams)

        marked = [row for row, marks in batch.steps.marks.items() if marks & _APPROXIMATE]
        marked.reverse()
        for _, row, piece, rest in batch.filtered.settled:
            self._mark(batch, marked, row)
            # An episode ends before a row of its stream, and a window fills at one.
            ended = piece.reason == "ended"
            row -= not ended
            for message in self._messages(
                batch.streams[row], batch.episodes[row] - ended, piece, rest
            ):
                yield row, message
        self._mark(batch, marked, len(batch.streams))
        for stream in full.values():
            yield from ((len(batch.streams), message) for message in self.traceback(stream))

    def _mark(self, batch: DecodedBatch, rows: list[int], before: int) -> None:
        while rows and rows[-1] < before:
            step, undecided = (
                batch.filtered.step.item(row := rows.pop()),
                self.memory[batch.streams[row].name],
            )
            runs = undecided.approximate = undecided.approximate or []
            if runs and runs[-1] == step:
                runs[-1] += 1
            else:
                runs += step, step + 1

    def due(self, name: str) -> float:
        return self.memory[name].due if name in self.memory else math.inf

    def set_clock(self, stream: Stream, by: float) -> None:
        if undecided := self.memory.get(stream.name):
            undecided.due += by
            self.timers.set(stream.name, undecided.due)

    def traceback(self, stream: Stream) -> list[Outgoing]:
        undecided = self.memory[stream.name]
        undecided.due, undecided.steps = math.inf, 0
        return self._messages(stream, stream.episode, *self.bank.decide(stream.slot))

    def end_episode(self, stream: Stream) -> None:
        self.results.messages += self._messages(
            stream, stream.episode, self.bank.end(stream.slot), None
        )
        self.memory.pop(stream.name, None)

    def restore(self, stream: Stream, memory: Undecided, same_model: bool) -> None:
        self.memory[stream.name] = memory
        self.timers.set(stream.name, memory.due)

    def share_memory(self, streams: list[Stream], population: int) -> None:
        """While all windows together are too large, these keep to an equal share."""
        if self.results.window_bytes > _WINDOW_BYTES:
            share = _WINDOW_BYTES // (len(self.setup.decoders) * population * self._step_bytes)
            for stream in streams:
                self.shorten(stream, max(_LEAST_WINDOW, share))

    def shorten(self, stream: Stream, window: int) -> None:
        if self.bank.undecided(stream.slot) >= window:
            for pieces in self.bank.relieve(stream.slot, window):
                self.results.messages += self._messages(stream, stream.episode, *pieces)

    def _messages(
        self, stream: Stream, episode: int, piece: Piece, rest: Piece | None
    ) -> list[Outgoing]:
        results, reason = self.results, piece.reason
        results.window_bytes = max(0, results.window_bytes - self._step_bytes * len(piece.states))
        if reason == "forced":
            results.counts[self.decoder.name, "forced"] += len(piece.states)
        elif reason == "ended":
            results.counts[self.decoder.name, "episodes"] += 1
        results.tell(lambda observer: observer.decided(self.decoder, stream.name, piece))

        final, guess = segments(piece, self.states), segments(rest, self.states) if rest else []
        if (undecided := self.memory.get(stream.name)) and (runs := undecided.approximate):
            for segment in (*final, *guess):
                segment.approximate = _overlaps(runs, segment)
            done = len(runs) if reason == "ended" else bisect_right(runs, piece.end) // 2 * 2
            undecided.approximate = runs[done:] or None
        paths, start = [], piece.start
        while len(final) > _MOST_SEGMENTS:  # only the last message may say that the episode is over
            part, final = final[:_MOST_SEGMENTS], final[_MOST_SEGMENTS:]
            paths.append(
                Path(
                    episode,
                    start,
                    start := part[-1].end,
                    "merged" if reason == "ended" else reason,
                    part,
                    [],
                )
            )
        paths.append(Path(episode, start, piece.end, reason, final, guess[-_MOST_SEGMENTS:]))
        return [self.message(stream, path) for path in paths]


def _overlaps(runs: list[int], segment: Segment) -> bool:
    after = bisect_right(runs, segment.start)
    return after % 2 == 1 or (after < len(runs) and runs[after] < segment.end)
