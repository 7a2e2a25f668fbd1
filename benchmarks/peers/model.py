"""The model and topics of the daemon's benchmark, and the decoder a user would write for them."""

import json
from collections import defaultdict, deque
from datetime import UTC, datetime

import numpy as np

INPUT_FILTER = "bench/+/value"
OUTPUT_FILTER = "streamhmm/bench/+/estimate"

STATES = [f"s{number}" for number in range(8)]
INITIAL = np.full(8, 1 / 8)
TRANSITIONS = np.full((8, 8), 0.01) + 0.92 * np.eye(8)
MEAN = 2.0 * np.arange(8)
STD = np.ones(8)

LOG_TRANSITIONS = np.log(TRANSITIONS)
LOG_SCALE = -np.log(STD * np.sqrt(2 * np.pi))


def sample(count):
    """Readings that stay a while near each mean; always the same ones."""
    chance = np.random.default_rng(0)
    states = np.repeat(chance.integers(8, size=count // 2000 + 1), 2000)[:count]
    return chance.normal(MEAN[states], STD[states]).round(2)


class Stream:
    def __init__(self):
        self.step, self.log_likelihood = -1, 0.0
        self.belief, self.scores = INITIAL, np.log(INITIAL)
        self.pointers = deque(maxlen=64)

    def update(self, value):
        self.step += 1
        if self.step:
            self.belief = self.belief @ TRANSITIONS
            candidates = self.scores[:, None] + LOG_TRANSITIONS
            self.pointers.append(candidates.argmax(axis=0))
            self.scores = candidates.max(axis=0)
        log_density = LOG_SCALE - 0.5 * ((value - MEAN) / STD) ** 2
        self.scores = self.scores + log_density
        joint = self.belief * np.exp(log_density)
        total = joint.sum()
        self.belief = joint / total
        self.surprise = -float(np.log(total))
        self.log_likelihood -= self.surprise


streams = defaultdict(Stream)


def estimate(topic, payload):
    """The topic and payload of the estimate after one message."""
    name, readings = topic.split("/")[1], json.loads(payload)
    stream = streams[name]
    for reading in readings if isinstance(readings, list) else [readings]:
        stream.update(reading["v"])
    return OUTPUT_FILTER.replace("+", name), json.dumps(
        {
            "episode": 1,
            "step": stream.step,
            "time": datetime.now(UTC).isoformat(),
            "state": STATES[stream.belief.argmax()],
            "probabilities": dict(zip(STATES, stream.belief.tolist(), strict=True)),
            "log_likelihood": stream.log_likelihood,
            "surprise": stream.surprise,
        }
    )
