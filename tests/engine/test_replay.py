"""The same calls give the same messages in the same order, wherever the engine was restarted."""

import json
import random

import pytest

from streamhmm.ingest import timers as timing
from streamhmm.protocol.messages import Incoming
from tests.support.engines import GAUSSIANS, START, Rig, config_text

SETTINGS = {
    "plain": ("", ""),
    "timed": ("", 'time_field = "t"\nid_field = "n"'),
    "ticking": ('tick = "2s"', 'hold = "9s"\navailability_topic = "bridge"'),
    "both": ('tick = "2s"\nsmoothing_lag = 2', 'hold = "9s"\ntime_field = "t"'),
}


def calls(chance):
    now = 0.0
    for n in range(400):
        now += chance.choices([0.01, 0.7, 4, -100, 45_000], [40, 40, 10, 0.3, 0.05])[0]
        messages = []
        for stream in chance.choices(range(8), k=chance.randrange(4)):
            reading = {"v": chance.uniform(3, 7), "t": START + now - chance.expovariate(1), "n": n}
            choices = [
                Incoming(f"s/{stream}", json.dumps(reading).encode(), chance.random() < 0.2),
                Incoming(f"streamhmm/d/{stream}/command", b"end"),
                Incoming("bridge", chance.choice([b"online", b"offline"])),
            ]
            messages += chance.choices(choices, [10, 2, 1])
        yield now, messages, chance.random() < 0.8


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", SETTINGS)
def test_restarts_and_idle_streams_change_no_message(kind, seed, monkeypatch):
    monkeypatch.setattr(timing, "_MOST_AT_ONCE", 3)
    decoder, input = SETTINGS[kind]
    parts = {
        "decoder": f'traceback_every = 4\ntraceback_after = "5s"\n{decoder}',
        "input": f'field = "v"\n{input}',
        "service": "max_streams = 6",
    }
    steady, restarted = Rig(model=GAUSSIANS, **parts), Rig(model=GAUSSIANS, **parts)
    chance = random.Random(seed)
    for now, messages, timers in calls(chance):
        if chance.random() < 0.1:
            restarted.restart()
        elif chance.random() < 0.1:
            restarted.checkpoint(idle_before=now)
        for rig in (steady, restarted):
            rig.time = now
            rig.process(messages, timers)
    first, second = (
        [message for message in rig.published if message.topic != "streamhmm/errors"]
        for rig in (steady, restarted)
    )
    assert len(first) > 400
    assert first == second


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("tick", ["", 'tick = "1m"'])
def test_nor_do_they_where_two_devices_clocks_jump_about(tick, seed):
    model = GAUSSIANS + GAUSSIANS[GAUSSIANS.index("[emissions") :].replace(".x", ".y")
    input = 'field = "v"\ntime_field = "t"\n' + 'hold = "5m"\n' * bool(tick)
    config = config_text(tick, input) + '[decoders.d.inputs.y]\ntopic = "y/{stream}"\n' + input
    steady, restarted = Rig(config, model), Rig(config, model)
    chance, now, leads = random.Random(seed), 0.0, {"s/1": 0.0, "y/1": 0.0}
    for _ in range(300):
        now += chance.choice([0, 0.1, 1, 30])
        topic = chance.choice(list(leads))
        leads[topic] += chance.choice([0, 0, 20])
        if chance.random() < 0.1:
            leads[topic] = chance.choice([0, 0, 120, -120, 3600, -1e8, 1e8, -START, START])
        if chance.random() < 0.2:
            restarted.restart()
        for rig in (steady, restarted):
            rig.send({"v": 4, "t": START + now + leads[topic]}, topic=topic, at=now)
    assert ("d", "internal") not in steady.engine.results.trouble
    assert steady.end().got("estimate") == restarted.end().got("estimate")
    assert sum(map(len, steady.path().values())) == len(steady.got("estimate")) > 20
