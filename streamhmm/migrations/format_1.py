"""Format 1, of release 0.1.0: streams as arrays by position, beside the config of their time.

Each function takes that format's bytes and gives today's. The positions are those of the
checkpoint's own config and models, which is why they can be given their names.
"""

import math
import struct
import sys
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from streamhmm.config.setup import DecoderSetup, Setup
from streamhmm.engine.engine import Head
from streamhmm.engine.stream_table import Activity, Record, SavedStream
from streamhmm.errors import InputError
from streamhmm.inference.lag import Lagged
from streamhmm.inference.saved import Belief, Trellis
from streamhmm.ingest.availability import LEAST_STALE, says_online
from streamhmm.ingest.feed import Clock, Feed
from streamhmm.ingest.holds import Held
from streamhmm.ingest.present import Present, Turn
from streamhmm.ingest.repeats import PERHAPS, IdCounter
from streamhmm.ingest.saving import save_feed
from streamhmm.model.model import Model
from streamhmm.mqtt import Redeliveries
from streamhmm.mqtt.packet_ids import IdState, Numbering
from streamhmm.protocol.messages import Incoming, Outgoing
from streamhmm.runner.journal import Checkpoint, Entry
from streamhmm.schema import parse_duration
from streamhmm.settings import DecoderSettings, Settings

CLIENT_ID = "streamhmm"  # the default, under which the broker has its session

# What damaged bytes can raise here.
DAMAGE = (ValueError, TypeError, LookupError, AttributeError, struct.error, msgspec.DecodeError)

_PACKET_IDS = struct.Struct("<HHHQ?Q")  # and then a checksum for each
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
        self._differs_from = sys.maxsize  # the entry from which a replay may give other results

    def checkpoint(self) -> bytes:
        stored, engine = self._stored, self._stored["engine"]
        head = Head(self._setup.save(), Present(engine["now"]), engine["first_episode"])
        transport = (
            _encode(stored["position"])
            if "position" in stored
            else packet_ids(stored["redeliveries"])
        )
        unconfirmed = [Outgoing(*each) for each in stored["unconfirmed"]]
        return _encode(Checkpoint(head, transport, unconfirmed, is_upgraded=True))

    def records(self) -> list[Record]:
        """Those that a cluster's snapshot holds."""
        return [self.record(Record(*each)) for each in self._stored["records"]]

    def record(self, record: Record) -> Record:
        decoder, hidden = self._setup.decoders[record.decoder], self._hidden[record.decoder]
        saved = _stream(_decode(record.data or b""), decoder, hidden, self._stored["engine"]["now"])
        is_gone = record.activity == Activity.RESTING and not saved.input.feed.is_online
        return Record(*record[:2], Activity.SPARE if is_gone else record.activity, _encode(saved))

    def store_entry(self, number: int, data: bytes, covered: int) -> bytes:
        """Call this in order. `covered` is the number of the last entry before the checkpoint."""
        now, arrays, timers, is_backlog, session_present, unconfirmed_from = _decode(data)
        messages = [Incoming(*each) for each in arrays]
        for message in messages:
            message.duplicate |= is_backlog
            if self._may_end_an_episode(message):
                self._differs_from = min(self._differs_from, number)
        turn = Turn(now, messages, timers, announce=session_present is False)
        unconfirmed_from = max(0, min(unconfirmed_from, self._differs_from) - covered)
        return _encode(Entry([turn], session_present, (unconfirmed_from, 0)))

    def _may_end_an_episode(self, message: Incoming) -> bool:
        """Format 1's release ticked on when a device went, so later results are not its own."""
        routes = self._setup.routes.find(message.topic)
        with suppress(InputError):
            if any(route.kind == "availability" for route in routes):
                return says_online(message.payload, ()) is False
        return False


def cluster_entry(data: bytes) -> bytes:
    """It counts confirmations, which only its own release could place, so its results go again."""
    calls, position, _ = _decode(data)
    turns = [Turn(now, [Incoming(*m) for m in messages], timers) for now, messages, timers in calls]
    return _encode(Entry(turns, position))


def packet_ids(dumped: bytes) -> bytes:
    newest, span, reach, steps, reuses_ids, dropped = _PACKET_IDS.unpack_from(dumped)
    if len(checksums := dumped[_PACKET_IDS.size :]) != 4 * span:
        raise ValueError("the record of packet ids has the wrong length")
    numbering = Numbering.REUSED if reuses_ids else Numbering.COUNTING
    return Redeliveries(IdState(numbering, newest, checksums, reach, steps, dropped=dropped)).dump()


def _settings(config: dict[str, Any]) -> DecoderSettings:
    def with_seconds(table: dict[str, Any], *keys: str) -> dict[str, Any]:
        texts = {key: table[key] for key in keys if key in table}
        return table | {
            k: math.inf if t == "forever" else parse_duration(t) for k, t in texts.items()
        }

    inputs = {name: with_seconds(each, "hold") for name, each in config["inputs"].items()}
    for each in inputs.values():
        each["availability_topic"] = list(filter(None, [each.get("availability_topic")]))
    decoder = with_seconds(config, "traceback_after", "tick", "late_allowance")
    return msgspec.convert(decoder | {"inputs": inputs}, DecoderSettings)


def _stream(
    array: list[Any], decoder: DecoderSetup, hidden: dict[str, int], now: float
) -> SavedStream:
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

    feed = Feed(name, clock and _clock(decoder, *clock), ended=ended, heard_at=active)
    feed.seen = {topic: (newest, retained, PERHAPS) for topic, (newest, retained) in seen.items()}
    feed.counters = {
        t: IdCounter(c[0], list(plan.fields), c[1]) for t, c in (counters or {}).items()
    }
    # A gateway's word is not one stream's to keep. The broker retains it, and so says it again.
    said = {t for at in offline or () for t in plan.columns[at].settings.availability_topic}
    feed.gone = sorted(topic for topic in said if "{stream}" in topic)
    if not (decoder.settings.tick and feed.is_busy):  # or else its next tick will tell
        feed.is_online = now - active < LEAST_STALE

    next_step, time, filter, pointers, times = trellis
    belief, rows = _belief(filter, count)
    scores, strikes = rows[3][:count], int(rows[2][2])
    trellis = Trellis(hidden, next_step, time, belief, scores, pointers, times, strikes)
    return SavedStream(
        episode,
        active,
        save_feed(feed, plan),
        outputs,
        trellis,
        due=active if feed.is_online else math.inf,
    )


def _belief(filter: bytes, count: int) -> tuple[Belief, list[list[float]]]:
    """Four padded rows: mantissas, exponents, (offset, level, strikes) and Viterbi's scores."""
    rows = np.frombuffer(filter, "<f8").reshape(4, -1).tolist()
    return Belief(rows[0][:count], rows[1][:count], *rows[2][:2]), rows


def _clock(decoder: DecoderSetup, newest: list[float], held: list[list[Any]], *rest: Any) -> Clock:
    offset, latest, _, next_tick, waiting, *later = rest
    cells = zip(newest, held or [[]] * len(newest), strict=True)
    clock = Clock(
        tuple(Held(time, *cell) for time, cell in cells),
        offset,
        latest,
        None,
        next_tick,
        waiting,
        *later,
    )
    if next_tick is not None and decoder.settings.tick:
        clock.observed = (next_tick - 1) * decoder.settings.tick
    return clock
