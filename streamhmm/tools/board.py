"""What a subscriber knows of a daemon's streams, from the messages that it publishes."""

from collections import Counter, OrderedDict
from collections.abc import Collection
from contextlib import suppress
from itertools import groupby, islice
from typing import NamedTuple

import msgspec

from streamhmm.protocol import results
from streamhmm.protocol.messages import Incoming
from streamhmm.protocol.topics import Topics

_PATH_STATES = 6


class Status(NamedTuple):
    word: str


class Row(msgspec.Struct, gc=False):
    decoder: str
    stream: str
    state: results.State | None = None
    estimate: bytes = b""  # Most are replaced before anyone looks, so they stay undecoded.
    decided: tuple[str, ...] = ()  # the latest states of the path
    provisional: tuple[str, ...] = ()
    episode: int = 0  # of the path
    anomalous: bool = False

    def newest(self) -> results.Estimate | None:
        with suppress(ValueError, RecursionError):
            return _decode_estimate(self.estimate)
        return None


class Change(NamedTuple):
    row: Row
    result: results.State | results.Anomaly


News = Status | Change | results.Error

_decode_estimate = msgspec.json.Decoder(results.Estimate).decode


class Board:
    """Anyone may publish on these topics, so what does not fit is ignored."""

    def __init__(self, topics: Topics, decoders: Collection[str], most: int) -> None:
        self._topics, self._decoders, self._most = topics, decoders, most
        self.rows: OrderedDict[tuple[str, str], Row] = OrderedDict()  # the last to change is last
        self.totals: Counter[tuple[str, str]] = Counter()  # streams, by decoder and state
        self.status = "unknown"
        self.errors = 0
        self.last_error: results.Error | None = None

    def filters(self, *, detailed: bool) -> list[str]:
        kinds = ("state", "anomaly", *(("estimate", "path") if detailed else ()))
        streams = [self._topics.of(name, "+", kind) for name in self._decoders for kind in kinds]
        return [self._topics.status, self._topics.errors, *streams]

    def latest(self, count: int) -> list[Row]:
        """The streams that changed last, in order of their names."""
        return [self.rows[key] for key in sorted(islice(reversed(self.rows), count))]

    def take(self, batch: list[Incoming]) -> list[News]:
        news = []
        for message in batch:
            try:
                if item := self._take(message):
                    news.append(item)
            except (ValueError, RecursionError):
                continue
        return news

    def _take(self, message: Incoming) -> News | None:
        topic, payload = message.topic, message.payload
        if topic == self._topics.status:
            before, self.status = self.status, payload[:20].decode(errors="replace") or "unknown"
            return None if before == self.status else Status(self.status)
        if topic == self._topics.errors:
            self.last_error = msgspec.json.decode(payload, type=results.Error)
            self.errors += 1 + self.last_error.suppressed
            return self.last_error
        if (parts := self._topics.split(topic)) is None:
            return None
        key, kind = parts[:2], parts[2]
        if kind == "estimate":
            self._row(key).estimate = payload
        elif kind == "path":
            path = msgspec.json.decode(payload, type=results.Path)
            _extend(self._row(key), path)
        elif kind == "anomaly":
            anomaly = msgspec.json.decode(payload, type=results.Anomaly)
            if (row := self._row(key)).anomalous != anomaly.anomalous:
                row.anomalous = anomaly.anomalous
                self.rows.move_to_end(key)
                return Change(row, anomaly)
        elif not payload:  # A retained state was cleared.
            self._drop(key)
        else:
            return self._change(key, msgspec.json.decode(payload, type=results.State))
        return None

    def _change(self, key: tuple[str, str], state: results.State) -> Change | None:
        if (row := self._row(key)).state == state:
            return None
        self._uncount(row)
        row.state = state
        self.totals[row.decoder, state.state] += 1
        self.rows.move_to_end(key)
        return Change(row, state)

    def _row(self, key: tuple[str, str]) -> Row:
        if (row := self.rows.get(key)) is None:
            if len(self.rows) >= self._most:
                self._drop(next(iter(self.rows)))
            row = self.rows[key] = Row(*key)
        return row

    def _drop(self, key: tuple[str, str]) -> None:
        if row := self.rows.pop(key, None):
            self._uncount(row)

    def _uncount(self, row: Row) -> None:
        if row.state:
            self.totals[key := (row.decoder, row.state.state)] -= 1
            if not self.totals[key]:
                del self.totals[key]


def _extend(row: Row, path: results.Path) -> None:
    earlier = row.decided if path.episode == row.episode else ()
    decided = [state for state, _ in groupby([*earlier, *(s.state for s in path.segments)])]
    guessed = [state for state, _ in groupby([*decided[-1:], *(s.state for s in path.provisional)])]
    row.episode, row.decided = path.episode, tuple(decided[-_PATH_STATES:])
    row.provisional = tuple(guessed[bool(decided) :][-_PATH_STATES:])
