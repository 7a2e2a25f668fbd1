"""Ingest makes steps with no model, and `fit` sees the very steps that the daemon would take."""

import tomllib

import numpy as np

from streamhmm.config.service import Config
from streamhmm.engine.engine import Engine
from streamhmm.model.model import Model
from streamhmm.outputs.results import Observer
from streamhmm.recordings.recording import format_line
from streamhmm.training.from_recordings import gather_recordings
from tests.fixtures import home
from tests.fixtures.make_store import home_turns
from tests.support.engines import setup_of


class Taken(Observer):
    def __init__(self):
        self.readings, self.times = [], []

    def stepped(self, decoder, steps, filtered):
        if decoder.name == "room":
            self.readings += named(decoder.model.inputs, steps.values)
            self.times += steps.times.tolist()


def named(inputs, values):
    return [
        {
            name: input.decode([value])
            for (name, input), value in zip(inputs.items(), row, strict=True)
        }
        for row in values.tolist()
    ]


def test_fit_gets_the_daemon_s_steps(tmp_path, monkeypatch):
    recording = [(now, message) for now, messages in home_turns() for message in messages]
    (path := tmp_path / "home.jsonl").write_bytes(b"".join(format_line(*m) for m in recording))
    engine = Engine(setup_of(home.CONFIG, home.MODELS))
    engine.results.observers.append(taken := Taken())
    list(engine.run(recording))

    monkeypatch.setattr(Model, "__init__", None)
    config = Config.model_validate(tomllib.loads(home.CONFIG))
    gathered = gather_recordings(config, "room", None, [path], lambda _: None)
    (steps,) = gathered.files
    assert len(taken.times) > 30
    assert np.array_equal(steps.times, taken.times)
    assert named(gathered.inputs, steps.values) == taken.readings
