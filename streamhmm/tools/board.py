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
    is_offline: bool = False
    is_untold: bool = False  # its state came while it was offline, so it is news when it is back

    @property
    def word(self) -> str | None:
        """What it counts as. The last state of an offline stream may be long past."""
        return "offline" if self.is_offline else self.state.state if self.state else None

    def newest(self) -> results.Estimate | None:
        with suppress(ValueError, RecursionError):
            return _decode_estimate(self.estimate)
        return None


class Change(NamedTuple):
    row: Row
    result: results.State | results.Anomaly


class Presence(NamedTuple):
    row: Row
    word: str


News = Status | Change | Presence | results.Error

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
        # Retained messages come in this order, so we know which states are past when they come.
        kinds = ("availability", "state", "anomaly", *(("estimate", "path") if detailed else ()))
        streams = [self._topics.of(name, "+", kind) for name in self._decoders for kind in kinds]
        return [self._topics.status, self._topics.errors, *streams]

    def latest(self, count: int) -> list[Row]:
        """The streams that changed last, in order of their names."""
        return [self.rows[key] for key in sorted(islice(reversed(self.rows), count))]

    def take(self, batch: list[Incoming]) -> list[News]:
        news: list[News] = []
        for message in batch:
            with suppress(ValueError, RecursionError):
                news += self._take(message)
        return news

    def _take(self, message: Incoming) -> list[News]:
        topic, payload = message.topic, message.payload
        if topic == self._topics.status:
            before, self.status = self.status, payload[:20].decode(errors="replace") or "unknown"
            return [] if before == self.status else [Status(self.status)]
        if topic == self._topics.errors:
            self.last_error = msgspec.json.decode(payload, type=results.Error)
            self.errors += 1 + self.last_error.suppressed
            return [self.last_error]
        if (parts := self._topics.split(topic)) is None:
            return []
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
                return [Change(row, anomaly)]
        elif not payload:  # A retained message was cleared.
            self._drop(key)
        elif kind == "availability":
            return self._follow(key, payload)
        else:
            return self._change(key, msgspec.json.decode(payload, type=results.State))
        return []

    def _change(self, key: tuple[str, str], state: results.State) -> list[News]:
        if (row := self._row(key)).state == state:
            return []
        self._update(row, state, row.is_offline)
        row.is_untold = row.is_offline
        return [] if row.is_offline else [Change(row, state)]

    def _follow(self, key: tuple[str, str], word: bytes) -> list[News]:
        """A stream counts as online until it says otherwise, so its first word may be no news."""
        was_offline = key in self.rows and self.rows[key].is_offline
        if word != (b"online" if was_offline else b"offline"):
            return []
        row = self._row(key)
        self._update(row, row.state, not was_offline)
        news: list[News] = [Presence(row, word.decode())]
        if row.is_untold and row.state:
            row.is_untold = False
            news.append(Change(row, row.state))
        return news

    def _update(self, row: Row, state: results.State | None, is_offline: bool) -> None:
        self._count(row, -1)
        row.state, row.is_offline = state, is_offline
        self._count(row, 1)
        self.rows.move_to_end((row.decoder, row.stream))

    def _row(self, key: tuple[str, str]) -> Row:
        if (row := self.rows.get(key)) is None:
            if len(self.rows) >= self._most:
                self._drop(next(iter(self.rows)))
            row = self.rows[key] = Row(*key)
        return row

    def _drop(self, key: tuple[str, str]) -> None:
        if row := self.rows.pop(key, None):
            self._count(row, -1)

    def _count(self, row: Row, amount: int) -> None:
        if (word := row.word) is not None:
            self.totals[key := (row.decoder, word)] += amount
            if not self.totals[key]:
                del self.totals[key]


def _extend(row: Row, path: results.Path) -> None:
    earlier = row.decided if path.episode == row.episode else ()
    decided = [state for state, _ in groupby([*earlier, *(s.state for s in path.segments)])]
    guessed = [state for state, _ in groupby([*decided[-1:], *(s.state for s in path.provisional)])]
    row.episode, row.decided = path.episode, tuple(decided[-_PATH_STATES:])
    row.provisional = tuple(guessed[bool(decided) :][-_PATH_STATES:])
