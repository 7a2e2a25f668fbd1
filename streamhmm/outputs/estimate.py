"""The `estimate` topic: each step's probabilities, with any smoothing and forecasts."""

from collections.abc import Iterator
from itertools import count, repeat
from typing import Any

import numpy as np

from streamhmm.inference.lag import Lagged
from streamhmm.ingest.steps import Mark, Steps
from streamhmm.outputs.base import ByRow, DecodedBatch, Output, Stream
from streamhmm.protocol.messages import Outgoing
from streamhmm.protocol.results import Estimate, Smoothed, encode
from streamhmm.times import format_time

_MOST_ESTIMATED = 1 << 21  # probabilities, which bounds the memory that one turn's results take


class EstimateOutput(Output[Lagged]):
    kind, memory_type = "estimate", Lagged

    def stepped(self, batch: DecodedBatch) -> ByRow:
        _, steps, filtered, streams, episodes, leaders = batch
        earlier = list(self._smoothed(batch)) if self.settings.smoothing_lag else None
        if self.settings.estimates == "off" or not self.results.estimates_wanted:
            return
        chosen, marks = self._chosen(steps), steps.marks
        columns = (
            filtered.step,
            steps.times,
            filtered.probabilities,
            filtered.log_likelihood,
            filtered.surprise,
            filtered.impossible,
        )
        rows = count() if type(chosen) is slice else chosen.tolist()
        forecasts = (
            self._forecasts(filtered.hidden[chosen]) if self.settings.forecast else repeat(None)
        )
        states, prefix, last_time, text = self.states, self.prefix, -np.inf, ""
        for row, forecast, step, time, chances, total, surprise, impossible in zip(
            rows, forecasts, *[column[chosen].tolist() for column in columns], strict=False
        ):
            if time != last_time:
                last_time, text = time, format_time(time)
            by_name = dict(zip(states, chances))  # noqa: B905 (the keyword doubles its cost)
            smoothed = earlier[row] if earlier else None
            estimate = Estimate(
                episodes[row],
                step,
                text,
                leaders[row],
                by_name,
                total,
                surprise,
                impossible,
                row in marks and marks[row] & Mark.GUESSED > 0,
                smoothed,
                forecast,
            )
            yield row, Outgoing(f"{prefix}{streams[row].name}/estimate", encode(estimate))

    def _chosen(self, steps: Steps) -> Any:
        """The rows to publish. After very many in one turn, only the last of each run."""
        rows, width = len(steps.times), len(self.states) * (1 + len(self.settings.forecast))
        chosen: Any = slice(None)
        if self.settings.estimates == "step":
            self.results.estimated += (rows - len(steps.counts)) * width
        is_each = self.settings.estimates == "step" and self.results.estimated <= _MOST_ESTIMATED
        if not is_each and len(steps.counts) < rows:
            chosen = np.cumsum(steps.counts) - 1
        if outdated := [row for row, marks in steps.marks.items() if marks & Mark.OUTDATED]:
            chosen = np.setdiff1d(np.arange(rows)[chosen], outdated)
        return chosen

    def _forecasts(self, hidden: Any) -> Iterator[dict[str, dict[str, float]]]:
        forecast = self.bank.expanded.forecast
        tables = {str(ahead): forecast(hidden, ahead).tolist() for ahead in self.settings.forecast}
        for row in range(len(hidden)):
            yield {key: dict(zip(self.states, t[row], strict=True)) for key, t in tables.items()}

    def _smoothed(self, batch: DecodedBatch) -> Iterator[Smoothed | None]:
        filtered, lag = batch.filtered, self.settings.smoothing_lag or 0
        for row, stream in enumerate(batch.streams):
            step, time = filtered.step.item(row), batch.steps.times.item(row)
            past = self.memory.setdefault(stream.name, Lagged()).follow(
                self.bank.expanded,
                lag,
                step,
                filtered.evidence[row],
                filtered.hidden[row],
                time,
                stream.is_carried,
            )
            if past is None:
                yield None
            else:
                probabilities = dict(zip(self.states, past.tolist(), strict=True))
                yield Smoothed(step - lag, self.states[past.argmax()], probabilities)

    def end_episode(self, stream: Stream) -> None:
        self.memory.pop(stream.name, None)

    def restore(self, stream: Stream, memory: Lagged, same_model: bool) -> None:
        if same_model and memory.fits(self.bank.expanded, self.settings.smoothing_lag or 0):
            self.memory[stream.name] = memory
