"""A home whose true states are known, with a broker and a daemon that come and go.

All times here are true ones, in seconds. Only the daemon's clock is off, by `skew`.
"""

import json
import math
import random
from dataclasses import dataclass, field

from streamhmm.ingest.present import Lost
from streamhmm.outputs.results import Observer
from streamhmm.protocol.messages import Incoming
from tests.support.engines import START, Rig

END, TICK, STALE, HEARTBEAT, HOLD = 3 * 3600, 20, 300, 60, 150
MODEL = """
states = ["idle", "running"]
transitions = [[0.99, 0.01], [0.05, 0.95]]
[emissions.power]
family = "categorical"
bins = [5]
probabilities = [[0.9999999, 0.0000001], [0.0000001, 0.9999999]]
"""


def spans(chance, count, shortest, longest):
    """Some stretches of time, well apart."""
    found, time = [], 100.0
    for _ in range(chance.randint(*count)):
        start = time + chance.uniform(200, END / count[1] / 1.5)
        time = start + chance.uniform(shortest, longest)
        found += [(start, time)] * (time < END - 200)
    return found


def during(stretches, time):
    return any(start <= time < stop for start, stop in stretches)


@dataclass
class Plug:
    name: str
    has_heartbeat: bool  # or else it reports changes, and has a last will
    qos: int
    retains: bool
    cycles: list
    drop_outs: list
    heard: list = field(default_factory=list)  # when each reading that reached us was made, and it

    def state(self, time):
        return "running" if during(self.cycles, time) else "idle"

    def messages(self, chance):
        edges = [1.0, *(time + 0.01 for span in self.cycles + self.drop_outs for time in span)]
        beats = [
            t + 0.5
            for t in range(2, END, HEARTBEAT)
            if self.has_heartbeat or during(self.cycles, t)
        ]
        for time in edges + beats:
            if not during(self.drop_outs, time):
                power = chance.randint(10, 2000) if self.state(time) == "running" else 0
                yield (
                    time,
                    self,
                    Incoming(f"{self.name}/power", b"%d" % power, self.retains, packet_id=self.qos),
                )
        for span in [] if self.has_heartbeat else self.drop_outs:
            for time, word in zip(span, (b"offline", b"online"), strict=True):
                yield time, self, Incoming(f"{self.name}/up", word, True, packet_id=1)


class Home(Observer):
    def __init__(self, seed):
        chance = self._chance = random.Random(seed)
        self.plugs = [
            Plug(
                name,
                *(chance.random() < 0.5 for _ in range(3)),
                spans(chance, (1, 3), 600, 1800),
                spans(chance, (0, 2), 5, 1500),
            )
            for name in ("a", "b")
        ]
        self.absences = spans(chance, (0, 3), 1, 2400)
        self.forgotten = [span for span in self.absences if chance.random() < 0.2]
        self.skew, self.step_times = 0.0, {plug.name: [] for plug in self.plugs}
        self.rig = Rig(self._config(), MODEL)
        self._run()

    def _config(self):
        lines = []
        for plug in self.plugs:
            hold = f"{HOLD}s" if plug.has_heartbeat else "forever"
            input = {
                "topic": f"{plug.name}/power",
                "hold": hold,
                "availability_topic": f"{plug.name}/up",
            }
            lines += [f"[decoders.{plug.name}]", 'model = "m"', f'tick = "{TICK}s"']
            lines += [
                f'stale_after = "{STALE}s"',
                f"traceback_every = {self._chance.randint(4, 40)}",
            ]
            lines += [f"inputs.power.{key} = {json.dumps(text)}" for key, text in input.items()]
        return "\n".join(lines)

    def stepped(self, decoder, steps, filtered):
        self.step_times[decoder.name] += (steps.times - START - self.skew).tolist()

    def _run(self):
        chance, rig, queue, retained = self._chance, self.rig, [], {}
        events = [each for plug in self.plugs for each in plug.messages(chance)]
        events += [(start, None, "leave") for start, _ in self.absences]
        events += [(stop, None, "return") for _, stop in self.absences]
        events += [
            (chance.uniform(0, END), None, chance.choice(["step", "reload"])) for _ in range(4)
        ]
        rig.engine.results.observers = [self]
        rig.process([], has_session=True)
        for time, plug, event in sorted([*events, (END, None, "")], key=lambda each: each[0]):
            is_away = during(self.absences, time) and event != "leave"
            if not (is_away or event == "return"):
                rig.wait(time + self.skew)
            if plug is not None:
                if event.retain:
                    retained[event.topic] = time, plug, event
                live = time, plug, Incoming(event.topic, event.payload, packet_id=event.packet_id)
                if not is_away:
                    rig.process(self._heard([live]))
                elif event.packet_id and not during(self.forgotten, time):
                    queue.append(live)
            elif event == "return":
                rig.restart().engine.results.observers = [self]
                rig.time, is_forgotten = time + self.skew, during(self.forgotten, time - 1e-6)
                messages = self._heard([*queue, *retained.values()])
                rig.process(
                    messages,
                    absent_since=-math.inf,
                    lost=Lost.ANYTHING if is_forgotten else Lost.QOS_0,
                )
                queue = []
            elif event == "leave":
                rig.process([])
            elif event == "step" and not is_away:
                by = chance.choice([-1, 1]) * chance.choice([3, 40, 3000, 1e6])
                self.skew, rig.time = self.skew + by, rig.time + by
                rig.process([], clock_set_by=by)
            elif event == "reload" and not is_away:
                rig.reload(self._config(), MODEL).process(self._heard(retained.values()))
        rig.process([], is_last=True)

    def _heard(self, sent):
        for time, plug, message in sent:
            if message.topic.endswith("power"):
                plug.heard.append((time, "running" if int(message.payload) else "idle"))
        return [message for *_, message in sent]
