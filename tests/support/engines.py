"""An engine made from TOML text, and ways to read what it publishes."""

import json
import math
import tomllib

from msgspec import msgpack

from streamhmm import Model
from streamhmm.config.service import Config
from streamhmm.config.setup import Setup
from streamhmm.engine.engine import Engine, Head
from streamhmm.ingest.present import Lost, Turn
from streamhmm.protocol.messages import Incoming
from streamhmm.schema import located
from streamhmm.times import parse_time

START = 1_700_000_000.0

M = """
states = ["s0", "s1"]
transitions = [[0.9, 0.1], [0.2, 0.8]]
[emissions.x]
family = "categorical"
symbols = ["a", "b"]
probabilities = [[0.8, 0.2], [0.3, 0.7]]
"""

ABB = [0.727273, 0.410526, 0.213610]  # under M, the belief in s0 after each of a, b, b

GAUSSIANS = """
states = ["s0", "s1"]
transitions = [[0.9, 0.1], [0.2, 0.8]]
[emissions.x]
family = "gaussian"
mean = [0, 10]
std = [1, 1]
"""


def config_text(decoder="", input="", service="", topic="s/{stream}"):
    """One decoder, `d`, with one input, `x`."""
    return (
        f'[service]\n{service}\n[decoders.d]\nmodel = "model.toml"\n{decoder}\n'
        f'[decoders.d.inputs.x]\ntopic = "{topic}"\n{input}\n'
    )


def setup_of(config, model=M):
    with located("config"):
        parsed = Config.model_validate(tomllib.loads(config))
    texts = model if isinstance(model, dict) else dict.fromkeys(parsed.decoders, model)
    return Setup.of(parsed, {n: Model.from_table(tomllib.loads(t)) for n, t in texts.items()})


def strict_json(payload):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(payload, parse_constant=refuse)


def payloads(messages, kind, stream="1", decoder="d"):
    topic = "streamhmm/errors" if kind == "errors" else f"streamhmm/{decoder}/{stream}/{kind}"
    return [strict_json(message.payload) for message in messages if message.topic == topic]


def joined_path(paths):
    """Each episode's states. Asserts that there is no gap, and that repeats agree."""
    episodes = {}
    for path in paths:
        states = episodes.setdefault(path["episode"], [])
        piece = [s["state"] for s in path["segments"] for _ in range(s["start"], s["end"])]
        assert len(piece) == path["end"] - path["start"]
        assert path["start"] <= len(states), "a gap in the path"
        repeated = states[path["start"] : path["end"]]
        assert repeated == piece[: len(repeated)], "a final step changed"
        states += piece[len(repeated) :]
    return episodes


def queued(payload, topic="s/1", retain=False):
    """A message at QoS 1."""
    text = payload if isinstance(payload, str) else json.dumps(payload)
    return Incoming(topic, text.encode(), retain, packet_id=1)


class Shelf:
    """An archive in memory."""

    def __init__(self):
        self.records = {}

    def index(self, decoder):
        return [(r.name, r.activity) for r in self.records.values() if r.decoder == decoder]

    def load(self, decoder, name):
        return self.records[decoder, name].data


class Rig:
    """Times are seconds after START."""

    def __init__(self, config=None, model=M, **parts):
        self.shelf, self.published, self.time = Shelf(), [], 0.0
        self.engine = Engine(setup_of(config or config_text(**parts), model), self.shelf)

    def send(self, *payloads, topic="s/1", at=None, **flags):
        """Each payload is a message and a batch of its own."""
        if at is not None:
            self.wait(at - 0.001)
            self.time = at
        for payload in payloads:
            text = payload if isinstance(payload, str | bytes) else json.dumps(payload)
            data = text if isinstance(text, bytes) else text.encode()
            self.process([Incoming(topic, data, **flags)])
        return self

    def process(self, messages, timers=False, **events):
        self.published += self.engine.process(Turn(START + self.time, messages, timers, **events))

    def wait(self, until):
        while (due := self.engine.next_due - START) <= until:
            self.time = max(self.time, due)
            self.process([], timers=True)
        self.time = until
        return self

    def back(self, at, *backlog, lost=Lost.QOS_0):
        """Start again at this time, and take what waited: messages, or payloads for s/1."""
        self.restart().time = at
        messages = [m if isinstance(m, Incoming) else queued(m) for m in backlog]
        self.process(messages, absent_since=-math.inf, lost=lost)
        return self.wait(at)

    def end(self, stream="1"):
        return self.send("end", topic=f"streamhmm/d/{stream}/command")

    def checkpoint(self, idle_before=0):
        for record in self.engine.changes():
            self.shelf.records[record[:2]] = record
            if record.data is None:
                del self.shelf.records[record[:2]]
        self.engine.saved(START + idle_before)

    def restart(self):
        self.checkpoint()
        self.engine = Engine.resume(
            msgpack.decode(msgpack.encode(self.engine.head()), type=Head), self.shelf
        )
        return self

    def reload(self, config=None, model=M, **parts):
        self.published += self.engine.reconfigure(setup_of(config or config_text(**parts), model))
        self.checkpoint()
        return self

    def got(self, kind, stream="1", decoder="d"):
        return payloads(self.published, kind, stream, decoder)

    def beliefs(self, stream="1", state="s0"):
        return [round(e["probabilities"][state], 6) for e in self.got("estimate", stream)]

    def availability(self, stream="1", decoder="d"):
        topic = f"streamhmm/{decoder}/{stream}/availability"
        return [message.payload.decode() for message in self.published if message.topic == topic]

    def states(self, stream="1", decoder="d"):
        return [each["state"] for each in self.got("state", stream, decoder)]

    def times(self, stream="1"):
        return [parse_time(each["time"], None, 0) - START for each in self.got("estimate", stream)]

    def path(self, stream="1", decoder="d"):
        return joined_path(self.got("path", stream, decoder))
