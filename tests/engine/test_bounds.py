"""Memory and work stay bounded after any downtime, and for any legal message."""

import json
import tracemalloc
from contextlib import contextmanager

import numpy as np

from streamhmm.outputs import path
from tests.support.engines import START, M, Rig, joined_path
from tests.support.washer import CONFIG, MODEL


@contextmanager
def at_most(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


def ring(states, stay=0.9):
    rows = "\n".join(
        f"s{n} = {{ s{n} = {stay}, s{(n + 1) % states} = {1 - stay:.1f} }}" for n in range(states)
    )
    names = json.dumps([f"s{n}" for n in range(states)])
    emission = f'family = "gaussian"\nmean = {list(range(states))}\nstd = {[1] * states}'
    return f"states = {names}\n[transitions]\n{rows}\n[emissions.x]\n{emission}"


def test_ten_plugs_with_a_long_shortest_stay_after_a_day_down():
    rig = Rig(CONFIG, MODEL.replace("[transitions]", 'min_dwell.running = "90m"\n[transitions]'))
    for plug in range(10):
        rig.send({"power": 0}, topic=f"zigbee2mqtt/{plug}", packet_id=1)
    with at_most(400):  # all at once, it would take 3 GB
        rig.wait(0).back(86_401)
    assert [rig.got("estimate", str(plug))[-1]["step"] for plug in range(10)] == [17_280] * 10


def test_a_thousand_states_and_the_largest_batch():
    rig = Rig(model=ring(1024)).send("0")
    with at_most(400):
        rig.send([0] * 100_000)
    last = json.loads([m for m in rig.published if m.topic.endswith("estimate")][-1].payload)
    assert (last["step"], rig.got("errors")) == (100_000, [])


def test_one_message_cannot_ask_for_endless_ticks():
    fields = 'field = "v"\ntime_field = "t"\nhold = "forever"'
    rig = Rig(decoder='tick = "1s"\nestimates = "off"', input=fields)
    rig.send([{"v": "a", "t": START - 3e8 + 15_000 * n} for n in range(10_000)]).end()
    assert 10_000 < rig.engine.results.counts["d", "steps"] < 5_000_000  # of 150 million


def test_windows_that_never_merge_share_a_budget_also_across_restarts(monkeypatch):
    monkeypatch.setattr(path, "_WINDOW_BYTES", 12 * 4000)
    apart = M.replace("[[0.9, 0.1], [0.2, 0.8]]", "[[1, 0], [0, 1]]")
    rig, streams = Rig(model=apart), list(map(str, range(10)))
    for turn in range(20):
        for stream in streams:
            rig.send(["a", "b"] * 50, topic=f"s/{stream}")
        assert bool(rig.engine.results.counts["d", "forced"]) <= (turn >= 4)
        decided = sum(rig.got("path", stream)[-1]["end"] for stream in streams)
        assert 1000 * (turn + 1) - decided <= 2 * 4000
        rig.wait(rig.time + 20).restart()
    assert "forced" in {each["reason"] for each in rig.got("path")}
    assert all(len(rig.end(stream).path(stream)[1]) == 2000 for stream in streams)
    assert rig.engine.results.window_bytes == 0


def test_a_long_path_is_split():
    sharp = M.replace("[[0.8, 0.2], [0.3, 0.7]]", "[[0.999, 0.001], [0.001, 0.999]]")
    readings = np.random.default_rng(0).choice(["a", "b"], 5000).tolist()
    rig = Rig(model=sharp, decoder="traceback_every = 10000").send(readings).end()
    paths, model = rig.got("path"), rig.engine.setup.decoders["d"].model
    assert [each["reason"] for each in paths] == ["merged"] * (len(paths) - 1) + ["ended"]
    assert max(len(message.payload) for message in rig.published) < 32_000
    assert joined_path(paths) == {1: [model.states[s] for s in model.viterbi(readings).states]}
