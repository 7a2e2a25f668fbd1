"""The `anomaly` topic: whether a stream has stopped fitting its model."""

import math

import msgspec
import numpy as np

from streamhmm.outputs.base import ByRow, DecodedBatch, Output, Stream
from streamhmm.protocol.results import Anomaly
from streamhmm.times import format_time


class Watched(msgspec.Struct, omit_defaults=True, gc=False):
    score: float | None = None
    published: Anomaly | None = None

    @property
    def is_anomalous(self) -> bool:
        return self.published is not None and self.published.anomalous


class AnomalyOutput(Output[Watched]):
    kind, memory_type = "anomaly", Watched

    def stepped(self, batch: DecodedBatch) -> ByRow:
        if (alarm := self.decoder.model.anomaly) is None:
            return
        filtered = batch.filtered
        surprises = np.where(filtered.impossible, math.inf, filtered.surprise).tolist()
        for row in np.flatnonzero(filtered.impossible | filtered.evidence.any(axis=1)).tolist():
            stream = batch.streams[row]
            watched = self.memory.get(stream.name) or self.memory.setdefault(stream.name, Watched())
            score, was = (
                alarm.usual if watched.score is None else watched.score,
                watched.is_anomalous,
            )
            watched.score, is_on = alarm.next(score, was, surprises[row])
            if is_on != was:
                step, time = filtered.step.item(row), format_time(batch.steps.times.item(row))
                when = batch.episodes[row], step, time
                watched.published = Anomaly(*when, is_on, watched.score, alarm.threshold)
                yield row, self.message(stream, watched.published, retain=True)

    def announce(self, stream: Stream) -> None:
        if published := self.memory.get(stream.name, Watched()).published:
            self.results.messages.append(self.message(stream, published, retain=True))

    def restore(self, stream: Stream, memory: Watched, same_model: bool) -> None:
        self.memory[stream.name] = memory if same_model else Watched(None, memory.published)
