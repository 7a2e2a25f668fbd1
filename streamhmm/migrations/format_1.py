"""Format 1, of release 0.1.0: streams as arrays by position, beside the config of their time.

Each function takes that format's bytes and gives today's. The positions are those of the
checkpoint's own config and models, which is why they can be given their names.
"""

import math
from typing import Any

import msgspec
import numpy as np

from streamhmm.config.setup import DecoderSetup, Setup
from streamhmm.engine.engine import Head
from streamhmm.engine.stream_table import Record, SavedStream
from streamhmm.inference.lag import Lagged
from streamhmm.inference.saved import Belief, Trellis
from streamhmm.ingest.dispatcher import Turn
from streamhmm.ingest.feed import Clock, Feed
from streamhmm.ingest.holds import Held
from streamhmm.ingest.repeats import IdCounter
from streamhmm.ingest.saving import save_feed
from streamhmm.ingest.stepper import Present
from streamhmm.model.model import Model
from streamhmm.protocol.messages import Incoming, Outgoing
from streamhmm.runner.journal import Checkpoint, Entry
from streamhmm.schema import parse_duration
from streamhmm.settings import DecoderSettings, Settings

# What damaged bytes can raise here.
DAMAGE = (ValueError, TypeError, LookupError, AttributeError, msgspec.DecodeError)

_decode, _encode = msgspec.msgpack.decode, msgspec.msgpack.encode


class Upgrade:
    """Made from the store's checkpoint, or from a cluster's snapshot."""

    def __init__(self, stored: bytes) -> None:
        self._stored = _decode(stored)
        service, decoders = (
            self._stored["engine"]["setup"][key] for key in ("service", "decoders")
        )
        settings = Settings(
            {name: _settings(each["config"]) for name, each in decoders.items()},
            service["topic_prefix"],
            service["max_streams"],
            service.get("discovery_prefix"),
        )
        self._setup = Setup(
            settings, {n: Model.from_table(d["model"]) for n, d in decoders.items()}
        )
        self._hidden = {n: d.model.bank(1).states for n, d in self._setup.decoders.items()}

    def checkpoint(self) -> bytes:
        stored, engine = self._stored, self._stored["engine"]
        head = Head(self._setup.save(), Present(engine["now"]), engine["first_episode"])
        transport = _encode(stored["position"]) if "position" in stored else stored["redeliveries"]
        return _encode(Checkpoint(head, transport, [Outgoing(*m) for m in stored["unconfirmed"]]))

    def records(self) -> list[Record]:
        """Those that a cluster's snapshot holds."""
        return [self.record(Record(*each)) for each in self._stored["records"]]

    def record(self, record: Record) -> Record:
        decoder, hidden = self._setup.decoders[record.decoder], self._hidden[record.decoder]
        return record._replace(data=_encode(_stream(_decode(record.data or b""), decoder, hidden)))


def store_entry(data: bytes, covered: int) -> bytes:
    """`covered` is the number of the last entry before the checkpoint."""
    now, arrays, timers, is_backlog, session_present, unconfirmed_from = _decode(data)
    messages = [Incoming(*each) for each in arrays]
    for message in messages:
        message.duplicate |= is_backlog
    turn = Turn(now, messages, timers, announce=session_present is False)
    return _encode(Entry([turn], session_present, (max(0, unconfirmed_from - covered), 0)))


def cluster_entry(data: bytes) -> bytes:
    """It counts confirmations, which only its own release could place, so its results go again."""
    calls, position, _ = _decode(data)
    turns = [Turn(now, [Incoming(*m) for m in messages], timers) for now, messages, timers in calls]
    return _encode(Entry(turns, position))


def _settings(config: dict[str, Any]) -> DecoderSettings:
    def with_seconds(table: dict[str, Any], *keys: str) -> dict[str, Any]:
        texts = {key: table[key] for key in keys if key in table}
        return table | {
            k: math.inf if t == "forever" else parse_duration(t) for k, t in texts.items()
        }

    inputs = {name: with_seconds(each, "hold") for name, each in config["inputs"].items()}
    decoder = with_seconds(config, "traceback_after", "tick", "late_allowance")
    return msgspec.convert(decoder | {"inputs": inputs}, DecoderSettings)


def _stream(array: list[Any], decoder: DecoderSetup, hidden: dict[str, int]) -> SavedStream:
    name, episode, active, ended, state, _, rival, rival_steps, untraced, trace_due = array[:10]
    score, anomaly, lagged, clock, seen, counters, offline, trellis = array[10:18]
    plan, count = decoder.plan, sum(hidden.values())

    rival = decoder.model.states[rival] if rival >= 0 else ""
    outputs: dict[str, Any] = {
        "state": {"published": state, "rival": rival, "rival_steps": rival_steps},
        "anomaly": {"score": score, "published": anomaly},
    }
    if untraced:
        outputs["path"] = {"due": trace_due, "steps": untraced}
    if lagged and lagged[2]:
        outputs["estimate"] = Lagged(_belief(lagged[0], count)[0], *lagged[1:])

    feed = Feed(name, clock and _clock(*clock), seen)
    feed.counters = {
        t: IdCounter(c[0], list(plan.fields), c[1]) for t, c in (counters or {}).items()
    }
    feed.offline = [n for n, field in plan.fields.items() if field.columns.start in (offline or ())]

    next_step, time, filter, pointers, times = trellis
    belief, rows = _belief(filter, count)
    scores, strikes = rows[3][:count], int(rows[2][2])
    trellis = Trellis(hidden, next_step, time, belief, scores, pointers, times, strikes)
    return SavedStream(episode, active, save_feed(feed, plan), outputs, trellis, ended)


def _belief(filter: bytes, count: int) -> tuple[Belief, list[list[float]]]:
    """Four padded rows: mantissas, exponents, (offset, level, strikes) and Viterbi's scores."""
    rows = np.frombuffer(filter, "<f8").reshape(4, -1).tolist()
    return Belief(rows[0][:count], rows[1][:count], *rows[2][:2]), rows


def _clock(newest: list[float], held: list[list[Any]], *rest: Any) -> Clock:
    cells = (
        Held(time, *cell) for time, cell in zip(newest, held or [[]] * len(newest), strict=True)
    )
    return Clock(tuple(cells), *rest)
