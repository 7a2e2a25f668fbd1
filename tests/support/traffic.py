"""Sensors that keep sending, and the check that a daemon made exactly the right thing of them."""

import threading
import time
import tomllib
from contextlib import contextmanager

import numpy as np

from streamhmm import Model
from tests.support.daemons import eventually
from tests.support.engines import joined_path, payloads

MODEL = """
states = ["low", "middle", "high"]
transitions = [[0.9, 0.07, 0.03], [0.06, 0.85, 0.09], [0.02, 0.11, 0.87]]
[emissions.x]
family = "gaussian"
mean = [0, 2, 4]
std = [1.0, 1.1, 1.2]
"""
TRUTH = Model.from_table(tomllib.loads(MODEL))


def offline_path(readings):
    return [TRUTH.states[state] for state in TRUTH.viterbi(readings).states]


class Traffic:
    """A third of the streams send one value for ever, and a third repeat a short pattern."""

    def __init__(self, broker, streams=30):
        self._broker, self._chance = broker, np.random.default_rng(0)
        self.sensors = broker.client()
        self.subscriber = broker.client(
            "streamhmm/d/+/path", "streamhmm/d/+/state", client_id="subscriber"
        )
        self.sent = {str(stream): [] for stream in range(streams)}

    def reading(self, number, step):
        noisy = round(self._chance.normal(2 * (step // 7 % 3), 1.5), 2)
        return [1.0, [0.0, 0.0, 4.0, 4.0, 4.0][step % 5], noisy][number % 3]

    def send(self, rounds=1):
        """A reading for each stream in each round. Returns once the broker has them all."""
        turns = list(enumerate(self.sent.items())) * rounds
        for turn, (number, (stream, readings)) in enumerate(turns, 1):
            readings.append(self.reading(number, len(readings)))
            self.sensors.publish(f"s/{stream}", str(readings[-1]), wait=turn == len(turns))

    @contextmanager
    def flowing(self, pause=0.01):
        done = threading.Event()

        def flow():
            while not done.is_set():
                self.send()
                time.sleep(pause)

        thread = threading.Thread(target=flow)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def paths(self):
        """End every stream, and give its whole path as a subscriber has seen it."""
        for stream in self.sent:
            self.sensors.publish(f"streamhmm/d/{stream}/command", "end")
        got = self.subscriber.messages
        eventually(lambda: len({m.topic for m in got if b'"ended"' in m.payload}) == len(self.sent))
        return {stream: joined_path(payloads(got, "path", stream)) for stream in self.sent}

    def verify(self):
        """No reading lost, none counted twice, exact paths, and the right retained states."""
        paths = self.paths()
        late = self._broker.client("streamhmm/d/+/state")
        late.wait_for(lambda got: len(got) == len(self.sent))
        for stream, readings in self.sent.items():
            (path,) = paths[stream].values()
            assert len(path) == len(readings)
            assert path == offline_path(readings)

            leaders = TRUTH.filter(readings).argmax(axis=1)
            steps = np.flatnonzero(np.diff(leaders, prepend=-1)).tolist()
            changes = [(step, TRUTH.states[leaders[step]]) for step in steps]
            heard = payloads(self.subscriber.messages, "state", stream)
            assert sorted({(each["step"], each["state"]) for each in heard}) == changes
            (retained,) = payloads(late.messages, "state", stream)
            assert (retained["step"], retained["state"]) == changes[-1]
