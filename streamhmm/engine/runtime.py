"""One decoder at work: its steps go through the model, and on to its outputs."""

from collections.abc import Callable
from itertools import chain, repeat

import numpy as np

from streamhmm.engine.stream_table import Archive, StreamTable
from streamhmm.errors import quoted
from streamhmm.inference.bank import Filtered
from streamhmm.ingest.stepper import Stepper
from streamhmm.ingest.steps import Mark, Sink, Steps
from streamhmm.ingest.timers import on_grid
from streamhmm.outputs.base import DecodedBatch, Stream
from streamhmm.outputs.outputs import Outputs
from streamhmm.protocol.messages import Outgoing
from streamhmm.protocol.results import encode


class DecoderRuntime(Sink):
    def __init__(self, outputs: Outputs, archive: Archive | None, admit: Callable[[], int]) -> None:
        self.setup, self.bank, self.outputs = outputs.decoder, outputs.bank, outputs
        self.cost = sum(self.bank.states.values())
        self.streams = StreamTable(outputs, archive, admit)
        self.stepper = Stepper(self.setup.plan, self.streams, self, outputs.present)
        self._results, self._names = outputs.results, np.array(self.setup.model.states, object)

    def take(self, steps: Steps) -> None:
        streams, now = steps.streams, self.outputs.present.now
        slots = np.array([stream.slot for stream in streams], np.intp)
        for stream in streams:
            stream.active = now
        if self.outputs.present.clock_is_unsure:
            steps.marks.update(
                {n: steps.marks.get(n, 0) | Mark.GUESSED for n in range(len(steps.times))}
            )
        if len(streams) < len(steps.times):
            streams = list(chain.from_iterable(map(repeat, streams, steps.counts)))
            slots = slots.repeat(steps.counts)
        try:
            filtered = self.bank.advance(
                slots, self.setup.model.evidence(steps.values), steps.times
            )
        except Exception as error:  # which costs this batch, and would at every replay
            self.report(streams[0].name, "internal", quoted(error))
            return
        self.count("steps", len(slots))
        self.count("impossible", int(np.count_nonzero(filtered.impossible)))
        self._results.tell(lambda observer: observer.stepped(self.setup, steps, filtered))
        leaders = self._names[filtered.probabilities.argmax(axis=1)].tolist()
        episodes = _episodes(streams, filtered)
        self.outputs.stepped(DecodedBatch(now, steps, filtered, streams, episodes, leaders))
        self.outputs.path.share_memory(steps.streams, len(self.streams))

    def end_episode(self, feed: Stream) -> None:
        self.outputs.end_episode(feed)
        if feed.is_carried:
            self.bank.believe(feed.slot, self.bank.expanded.initial)
            feed.is_carried = False

    def pause(self, feed: Stream) -> None:
        if self.bank.next_step(feed.slot):
            belief = self.bank.filtered(feed.slot)
            self.outputs.end_episode(feed)
            self.bank.believe(feed.slot, belief)
            feed.is_carried = True

    def resume(self, feed: Stream, ticks: int) -> None:
        if feed.is_carried and not self.bank.next_step(feed.slot):
            self.bank.age(feed.slot, ticks)

    def show_availability(self, feed: Stream) -> None:
        self.outputs.availability.announce(feed)

    def set_clock(self, feed: Stream, by: float, moves_steps: bool) -> None:
        feed.active += by
        self.outputs.path.set_clock(feed, by)
        self.bank.move_time(feed.slot, by if moves_steps else 0.0)

    def ping(self, token: str) -> None:
        topic = self.outputs.topics.pong
        self._results.messages.append(Outgoing(topic, encode({"token": token}), qos=1))

    def count(self, kind: str, amount: int = 1) -> None:
        self._results.counts[self.setup.name, kind] += amount

    def report(self, topic: str, kind: str, reason: str) -> None:
        self.outputs.report(topic, kind, reason)

    def trace_due(self, now: float) -> None:
        path = self.outputs.path
        for name in path.timers.take(on_grid(now), path.due):
            self._results.messages += path.traceback(self.streams.change(name))

    def load(self) -> None:
        for name, due in self.streams.resume():
            self.stepper.timers.set(name, due)
        for stream in self.streams.live.values():
            self.stepper.schedule(stream)

    def take_over(self, old: "DecoderRuntime") -> None:
        """With the same hidden states an episode goes on. Otherwise it ends, and another begins."""
        same_model, streams = self.setup.has_model_of(old.setup), old.streams.everyone()
        if (
            bool(self.setup.settings.tick) < bool(old.setup.settings.tick)
            or not self.setup.plan.needs_clock
        ):
            old.stepper.stop_clocks(list(streams))
        self.streams.changed |= old.streams.changed
        goes_on = self.bank.states == old.bank.states
        for before in streams:
            has_beliefs = before.is_carried or old.bank.next_step(before.slot) > 0
            shown = old.bank.expanded.show(old.bank.filtered(before.slot)).tolist()
            if not goes_on:
                old.end_episode(before)
            saved = old.streams.peek(before.name, with_trellis=goes_on and has_beliefs)
            self.streams.add(stream := self.streams.restore(saved, same_model))
            if has_beliefs and not goes_on and self.bank.states.keys() == old.bank.states.keys():
                by_name = dict(zip(old.bank.states, shown, strict=True))
                self.bank.believe(stream.slot, self.bank.hidden_belief(by_name))
                stream.is_carried = True
            self.stepper.schedule(stream)


def _episodes(streams: list[Stream], filtered: Filtered) -> list[int]:
    """Each row's episode. A run of impossible readings starts another."""
    if not (restarts := {each.row for each in filtered.settled if each.piece.reason == "ended"}):
        return [stream.episode for stream in streams]
    episodes = []
    for row, stream in enumerate(streams):
        stream.episode += row in restarts
        episodes.append(stream.episode)
    return episodes
