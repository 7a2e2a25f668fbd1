"""Carrying a decoder's streams over to a changed config or model."""

import numpy as np

from streamhmm.arrays import Floats, Indices
from streamhmm.config.setup import DecoderSetup
from streamhmm.engine.stream import Stream
from streamhmm.engine.track import Track
from streamhmm.model.model import Model


def migrate(old: Track, new: Track) -> None:
    """With the same state names the episode goes on. Otherwise it ends, and another begins."""
    before, after = old.setup.model, new.setup.model
    same_model = (old.setup.table["model"], old.setup.config.tick) == (
        new.setup.table["model"],
        new.setup.config.tick,
    )
    same_names = set(before.states) == set(after.states)
    same_clock = _clock_layout(old.setup) == _clock_layout(new.setup) and new.timeline.is_needed
    order = _hidden_order(before, after) if same_names else None

    indices = {name: index for index, name in enumerate(after.states)}
    renumbered = [*(indices.get(name, -1) for name in before.states), -1]  # -1 is no state

    streams = old.roster.everyone()
    for stream in streams:
        if not same_clock:
            old.timeline.close(stream)
            stream.offline = None
    old.flush()

    new.roster.changed |= old.roster.changed
    for stream in streams:
        if same_model:
            slot = new.bank.restore(old.bank.snapshot(stream.slot))
        elif not old.bank.next_step(stream.slot):
            slot = new.bank.open()
        elif order is not None:
            slot = new.bank.adopt(old.bank.snapshot(stream.slot), order)
        else:
            belief = _belief(old, stream, after) if same_names else None
            old.publisher.end(stream)
            slot = new.bank.open(belief)
        stream.slot, stream.alarm = slot, np.inf
        stream.shown, stream.rival = renumbered[stream.shown], renumbered[stream.rival]
        if not same_model or old.setup.config.smoothing_lag != new.setup.config.smoothing_lag:
            stream.lagged = None
        if not same_model:
            stream.anomaly_score = None
        new.roster.add(stream)
        new.schedule(stream)
        if new.bank.undecided(slot) >= new.setup.config.max_window:
            for piece, provisional in new.bank.relieve(slot):
                new.publisher.path(stream, piece, provisional)


def _clock_layout(setup: DecoderSetup) -> object:
    """What gives held and waiting values their meaning."""
    model = setup.model
    inputs = [
        (name, input.symbols, input.width > 1 and model.states)
        for name, input in model.inputs.items()
    ]
    return inputs, setup.config.tick, [column.aggregate for column in setup.columns]


def _hidden_names(model: Model) -> list[str]:
    shown = model.expanded.show_path(np.arange(len(model.expanded.initial)))
    return [model.states[state] for state in shown.tolist()]


def _hidden_order(before: Model, after: Model) -> Indices | None:
    """Each new hidden state's old index, unless shortest stays changed how many there are."""
    old, new = _hidden_names(before), _hidden_names(after)
    if sorted(old) != sorted(new):
        return None
    order = np.empty(len(new), np.intp)
    order[np.argsort(new, kind="stable")] = np.argsort(old, kind="stable")
    return order


def _belief(old: Track, stream: Stream, after: Model) -> Floats:
    """The stream's probabilities by name, each on the helper that may be left at once."""
    shown = old.bank.expanded.show(old.bank.filtered(stream.slot))
    last = {name: index for index, name in enumerate(_hidden_names(after))}
    belief = np.zeros(len(after.expanded.initial))
    belief[[last[name] for name in old.setup.model.states]] = shown
    return belief
