"""What one decoder publishes, and when."""

import math

import numpy as np

from streamhmm.config.setup import DecoderSetup
from streamhmm.engine.alarms import Alarms
from streamhmm.engine.batch import Rows
from streamhmm.engine.estimates import Estimates
from streamhmm.engine.outlet import Outlet
from streamhmm.engine.stream import Stream
from streamhmm.inference.bank import Bank, Filtered, Piece, Settled
from streamhmm.inference.lag import Lagged
from streamhmm.protocol import results
from streamhmm.protocol.messages import Outgoing
from streamhmm.protocol.results import encode, segments
from streamhmm.times import format_time


class Publisher:
    def __init__(self, setup: DecoderSetup, bank: Bank, alarms: Alarms, outlet: Outlet) -> None:
        self._setup, self._config, self._states = setup, setup.config, setup.model.states
        self._bank, self._alarms, self._outlet = bank, alarms, outlet
        self._topic = outlet.setup.topics.of(setup.name, "", "").removesuffix("/")

    def steps(self, rows: Rows, steps: Filtered) -> None:
        """Publish what a batch gave, in the order in which it happened to each stream."""
        config, outlet, now = self._config, self._outlet, self._outlet.now
        outlet.counts[self._setup.name, "steps"] += len(rows.slots)
        outlet.counts[self._setup.name, "impossible"] += int(np.count_nonzero(steps.impossible))
        leaders = steps.probabilities.argmax(axis=1).tolist()
        estimates = Estimates(self._setup, rows, steps, outlet.estimates_wanted)
        settled = _by_row(steps.settled)
        has_extras = config.smoothing_lag or self._setup.model.anomaly
        untraced, stop, prefix = {}, 0, self._topic

        for stream, count in zip(rows.streams, rows.counts, strict=True):
            start, stop = stop, stop + count
            for row in range(start, stop):
                if settled:
                    for each in settled.get(row, ()):
                        self.path(stream, each.piece, each.provisional)
                smoothed = self._extras(stream, rows, steps, row) if has_extras else None
                if estimates.wanted[row]:
                    payload = estimates.next(stream.episode, leaders[row], smoothed)
                    outlet.messages.append(Outgoing(f"{prefix}{stream.name}/estimate", payload))
                if leaders[row] != stream.shown or stream.rival_steps:
                    self._consider(stream, leaders[row], rows, steps, row)

            stream.active = now
            if not stream.untraced:
                stream.trace_due = now + config.traceback_after
                self._alarms.set(stream, stream.trace_due)
            stream.untraced += count
            if stream.untraced >= config.traceback_every:
                untraced[stream.name] = stream
        for stream in untraced.values():
            self.traceback(stream)

    def _consider(self, stream: Stream, leader: int, rows: Rows, steps: Filtered, row: int) -> None:
        """Change the published state, once another has led surely enough for long enough."""
        probability = steps.probabilities.item(row, leader)
        if leader == stream.shown or probability < self._config.state_confidence:
            stream.rival_steps = 0
            return
        stream.rival_steps = stream.rival_steps + 1 if leader == stream.rival else 1
        stream.rival = leader
        if stream.rival_steps >= self._config.state_steps:
            if stream.state is None:
                self.introduce(stream)
            when = stream.episode, steps.step.item(row), format_time(rows.times.item(row))
            stream.state = results.State(*when, self._states[leader], probability)
            stream.shown, stream.rival_steps = leader, 0
            self._send(stream, "state", stream.state, retain=True)

    def _extras(
        self, stream: Stream, rows: Rows, steps: Filtered, row: int
    ) -> results.Smoothed | None:
        step, time, evidence = steps.step.item(row), rows.times.item(row), steps.evidence[row]
        anomaly, impossible = self._setup.model.anomaly, steps.impossible.item(row)
        if anomaly and (impossible or evidence.any()):
            was = stream.anomaly is not None and stream.anomaly.anomalous
            score = anomaly.usual if stream.anomaly_score is None else stream.anomaly_score
            score, alarmed = anomaly.next(
                score, was, math.inf if impossible else steps.surprise.item(row)
            )
            stream.anomaly_score = score
            if alarmed != was:
                when = stream.episode, step, format_time(time)
                stream.anomaly = results.Anomaly(*when, alarmed, score, anomaly.threshold)
                self._send(stream, "anomaly", stream.anomaly, retain=True)

        if not (steps_back := self._config.smoothing_lag):
            return None
        lagged = stream.lagged = stream.lagged or Lagged()
        past = lagged.follow(
            self._bank.expanded, steps_back, step, evidence, steps.hidden[row], time
        )
        if past is None:
            return None
        probabilities = dict(zip(self._states, past.tolist(), strict=True))
        return results.Smoothed(step - steps_back, self._states[past.argmax()], probabilities)

    def traceback(self, stream: Stream) -> None:
        self.path(stream, *self._bank.decide(stream.slot))
        stream.untraced, stream.trace_due = 0, math.inf

    def end(self, stream: Stream) -> None:
        """Close the episode, if it has begun."""
        if self._bank.next_step(stream.slot):
            self.path(stream, self._bank.end(stream.slot), None)
        stream.untraced, stream.trace_due, stream.lagged = 0, math.inf, None

    def path(self, stream: Stream, piece: Piece, provisional: Piece | None) -> None:
        guess = segments(provisional, self._states) if provisional else []
        span = stream.episode, piece.start, piece.end
        self._send(
            stream, "path", results.Path(*span, piece.reason, segments(piece, self._states), guess)
        )
        for observer in self._outlet.observers:
            observer.decided(self._setup, stream, piece)
        if piece.reason == "forced":
            self._outlet.counts[self._setup.name, "forced"] += len(piece.states)
        elif piece.reason == "ended":
            self._outlet.counts[self._setup.name, "episodes"] += 1
            stream.episode += 1

    def introduce(self, stream: Stream) -> None:
        if discovery := self._outlet.setup.discovery:
            estimates = self._config.estimates != "off"
            self._outlet.messages += discovery.announce(
                self._setup.name, stream.name, self._states, estimates
            )

    def retained(self, stream: Stream) -> None:
        """Say again what a broker is meant to remember."""
        if stream.state is not None:
            self.introduce(stream)
            self._send(stream, "state", stream.state, retain=True)
        if stream.anomaly is not None:
            self._send(stream, "anomaly", stream.anomaly, retain=True)

    def _send(self, stream: Stream, kind: str, result: object, retain: bool = False) -> None:
        self._outlet.messages.append(
            Outgoing(f"{self._topic}{stream.name}/{kind}", encode(result), 1, retain)
        )


def _by_row(settled: list[Settled]) -> dict[int, list[Settled]]:
    """Each piece under a row of its stream: an episode ends before one, a window fills at one."""
    found: dict[int, list[Settled]] = {}
    for each in settled:
        found.setdefault(each.row if each.piece.reason == "ended" else each.row - 1, []).append(
            each
        )
    return found
