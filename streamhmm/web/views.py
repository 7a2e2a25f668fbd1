"""What the page is told, as plain values. Each answer takes a bounded amount of work."""

import math
import re
import time
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from streamhmm.arrays import Floats, Indices
from streamhmm.config.setup import DecoderSetup
from streamhmm.engine.runtime import DecoderRuntime
from streamhmm.engine.stream_table import SavedStream
from streamhmm.inference.bank import Piece
from streamhmm.ingest.availability import LEAST_STALE, STALE_GAPS
from streamhmm.outputs.anomaly import AnomalyOutput
from streamhmm.outputs.state import StateOutput
from streamhmm.pictures.outline import Axis, colours, columns_of, outline, stays
from streamhmm.runner.service_state import ServiceState
from streamhmm.web.history import History, Records
from streamhmm.web.metrics import Metrics

View = dict[str, Any]

_KINDS = ("final", "forced", "provisional")
_MOST_LISTED = 100
_MOST_GROUPS, _MOST_NUMBERS = 800, 12_000  # in a chart
_LARGEST_HEAT_MAP = 64


class Views:
    def __init__(self, service: ServiceState, history: History, metrics: Metrics) -> None:
        self._service, self._history, self._metrics = service, history, metrics

    def overview(self) -> View:
        service, metrics = self._service, self._metrics
        counts, trouble, streams = metrics.counts(), metrics.trouble(), metrics.streams()
        decoders = [
            {
                "name": name,
                "topics": [source.topic for source in decoder.sources],
                "streams": streams[name, "memory"] + streams[name, "store"],
                "steps": counts[name, "steps"],
                "errors": sum(count for (of, _), count in trouble.items() if of == name),
            }
            for name, decoder in service.setup.decoders.items()
        ]
        problems = {
            "Store": service.health.store_problem,
            "Broker": service.health.broker_problem,
            "The last reload failed": service.health.reload_problem,
        }
        return {
            "now": time.time(),
            "started": service.health.started,
            "ready": service.health.is_ready,
            "problems": [f"{what}: {cause}" for what, cause in problems.items() if cause],
            "broker": service.config.broker.address,
            "received": service.health.received,
            "decoders": decoders,
            "errors": list(reversed(self._history.errors)),
        }

    def streams(self, search: str) -> View:
        """The first that are found, since sorting them all would hold decoding up."""
        # A lamp that its gateway calls offline has a place, but is no stream until it reads.
        read = (
            each
            for each in self._matching(search)
            if each[0].streams.peek(each[1], False).input.feed.seen
        )
        found = list(islice(read, _MOST_LISTED + 1))
        listed = sorted(
            found[:_MOST_LISTED], key=lambda each: _natural(each[0].setup.name, each[1])
        )
        return {
            "streams": [_summary(runtime, name) for runtime, name in listed],
            "more": len(found) > _MOST_LISTED,
        }

    def _matching(self, search: str) -> Iterator[tuple[DecoderRuntime, str]]:
        runtimes = [
            runtime for engine in self._service.engines for runtime in engine.runtimes.values()
        ]
        yield from ((runtime, search) for runtime in runtimes if search in runtime.streams)
        wanted = search.casefold()
        for runtime in runtimes:
            takes_all = wanted in runtime.setup.name.casefold()
            for name in chain(runtime.streams.live, runtime.streams.archived):
                if (takes_all or wanted in name.casefold()) and name != search:
                    yield runtime, name

    def stream(self, decoder: str, name: str, last: int) -> View | None:
        runtimes = (engine.runtimes.get(decoder) for engine in self._service.engines)
        if (runtime := next((t for t in runtimes if t and name in t.streams), None)) is None:
            return None
        steps, finals = self._history.past(runtime.setup).of(name)
        spans = _spans(runtime.setup, steps)[-last:]
        steps, guess = steps[-last:], _provisional(runtime, name)
        return _summary(runtime, name) | {
            "undecided": len(guess.states),
            "model": _model(runtime.setup),
            "chart": _chart(runtime.setup, steps, spans, _path(steps, finals, guess))
            if len(steps)
            else None,
        }


def _provisional(runtime: DecoderRuntime, name: str) -> Piece:
    if stream := runtime.streams.live.get(name):
        return runtime.bank.provisional(stream.slot)
    scratch, trellis = runtime.setup.model.bank(1), runtime.streams.peek(name).trellis
    return scratch.provisional(scratch.restore(trellis) if trellis else scratch.open())


def _natural(*names: str) -> list[list[str]]:
    """A key under which plug-2 comes before plug-10."""
    return [
        [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", n)]
        for n in names
    ]


def _summary(runtime: DecoderRuntime, name: str) -> View:
    stream, states = runtime.streams.peek(name, with_trellis=False), runtime.setup.model.states
    shown, watched = StateOutput.recall(stream.outputs), AnomalyOutput.recall(stream.outputs)
    state, feed = shown.published if shown else None, stream.input.feed
    if state and state.state not in states:  # a reload has taken its name away
        state = None
    return {
        "decoder": runtime.setup.name,
        "name": name,
        "episode": stream.episode,
        "state": state and state.state,
        "since": state and state.time,
        "approximate": state and state.approximate,
        "colour": state and colours(states.index(state.state) + 1)[-1],
        "heard": _last_reading(runtime, stream),
        "idle": name in runtime.streams.archived,
        "ended": feed.ended,
        "offline": feed.is_online is False,
        "anomalous": watched is not None and watched.is_anomalous,
    }


def _last_reading(runtime: DecoderRuntime, stream: SavedStream) -> float | None:
    """By our clock. A tick is a step, but no reading."""
    feed = stream.input.feed
    if runtime.setup.settings.tick and (clock := feed.clock):
        newest = clock.waiting[-1][0] if clock.waiting else clock.latest
        return newest - (clock.offset or 0.0) if newest > -math.inf else None
    if feed.heard_at is None:
        return stream.active if feed.seen else None
    # Both may be too late: by missing readings, and by our own absences since.
    return min(stream.active, feed.heard_at + runtime.outputs.present.unheard)


def _model(decoder: DecoderSetup) -> View:
    model = decoder.model
    is_small = len(model.states) <= _LARGEST_HEAT_MAP
    return {
        "states": model.states,
        "colours": colours(len(model.states)),
        "inputs": [{"name": name, "symbols": symbols} for name, symbols in columns_of(model)],
        "matrix": model.transition_model.matrix.tolist() if is_small else None,
        "rates": model.transition_model.continuous,
    }


def _path(steps: Records, finals: Records, guess: Piece) -> Indices:
    """For each step, its state and kind as one code, or -1 if that has been forgotten.

    The final pieces and then the guess cover every step up to the newest, so they line up with
    the steps from the end, for as long as the numbers agree.
    """
    numbers = np.append(finals["step"], np.arange(guess.start, guess.end))
    kinds = np.append(finals["forced"], np.full(len(guess.states), _KINDS.index("provisional")))
    codes = np.append(finals["state"], guess.states) * len(_KINDS) + kinds
    count = min(len(steps), len(codes))
    agree = np.logical_and.accumulate(numbers[::-1][:count] == steps["step"][::-1][:count])
    path = np.full(len(steps), -1, np.intp)
    path[::-1][:count] = np.where(agree, codes[::-1][:count], -1)
    return path


def _spans(decoder: DecoderSetup, steps: Records) -> Floats:
    """How long each step lasts before its stream is offline. Infinity: until the next step."""
    settings, times = decoder.settings, np.maximum.accumulate(steps["time"])
    gaps = np.diff(times, append=math.inf)
    if settings.tick:  # Going offline ends an episode.
        is_last = np.append(steps["step"][1:] == 0, True)
        return np.where(is_last & (gaps > 1.5 * settings.tick), settings.tick, math.inf)
    longest = np.maximum.accumulate(np.append(0, gaps[:-1]))
    stale = settings.stale_after or np.maximum(LEAST_STALE, STALE_GAPS * longest)
    usual = np.median(gaps[:-1]) if len(gaps) > 1 else 0
    return np.where(gaps > stale, np.minimum(usual, stale), math.inf)


def _chart(decoder: DecoderSetup, steps: Records, spans: Floats, path: Indices) -> View:
    room = _MOST_NUMBERS // (len(decoder.model.states) + 2 * decoder.model.width)
    axis = Axis.of(len(steps), steps["time"])
    if axis.is_time:  # A blank step fills each silence, or the step before it would.
        ends = np.minimum(axis.edges[:-1] + spans, axis.edges[1:])
        after = np.flatnonzero(ends[:-1] < axis.edges[1:-1]) + 1
        blanks = steps[after - 1]
        blanks["time"], blanks["values"], blanks["probabilities"] = ends[after - 1], math.nan, 0
        edges = np.insert(np.append(axis.edges[:-1], ends[-1]), after, blanks["time"])
        steps, path = np.insert(steps, after, blanks), np.insert(path, after, -1)
        axis = Axis(edges, True)
    groups = outline(axis, steps["values"], steps["probabilities"], max(2, min(room, _MOST_GROUPS)))
    with np.errstate(invalid="ignore"):  # A blank has none, and takes none from its group.
        probabilities = groups.probabilities.T / groups.probabilities.sum(axis=1)
    return {
        "count": len(steps),
        "is_time": axis.is_time,
        "edges": groups.edges.tolist(),
        "steps": steps["step"][groups.firsts].tolist(),
        "times": steps["time"][groups.firsts].tolist(),
        "lowest": groups.lowest.T.tolist(),  # NaN is sent as null
        "highest": groups.highest.T.tolist(),
        "probabilities": probabilities.round(4).tolist(),
        "newest": steps["probabilities"][-1].tolist(),
        "path": [
            {
                "state": code // len(_KINDS),
                "kind": _KINDS[code % len(_KINDS)],
                "spans": held.tolist(),
            }
            for code, held in stays(axis, path, _MOST_GROUPS).items()
        ],
    }
