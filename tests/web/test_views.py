"""What the page is told, against what the engine published."""

import tracemalloc

import numpy as np
import pytest

from streamhmm.config.service import Config
from streamhmm.ingest.present import Turn
from streamhmm.protocol.messages import Incoming
from streamhmm.runner.service_state import ServiceState
from streamhmm.web.history import MOST_STEPS, History
from streamhmm.web.metrics import Metrics
from streamhmm.web.views import Views
from tests.support.engines import GAUSSIANS, START, M, Rig

STICKY = GAUSSIANS.replace("[0, 10]", "[0, 1]")
# Each state gives only its own symbol and is never left, so a run of the other starts an episode.
RIGID = M.replace("[[0.9, 0.1], [0.2, 0.8]]", "[[1, 0], [0, 1]]").replace(
    "[[0.8, 0.2], [0.3, 0.7]]", "[[1, 0], [0, 1]]"
)


def watch(rig, **size):
    service = ServiceState(Config.model_construct(), rig.engine.setup, [rig.engine])
    rig.engine.results.observers.append(history := History(service, **size))
    return Views(service, history, Metrics(service))


def drawn(views, name="1", last=MOST_STEPS):
    """Each step's state and kind, from a chart that has room for every step."""
    chart = views.stream("d", name, last)["chart"]
    path = [None] * chart["count"]
    for part in chart["path"]:
        for left, right in part["spans"]:
            for at in range(chart["edges"].index(left), chart["edges"].index(right)):
                path[at] = f"s{part['state']}", part["kind"]
    return path


def published(rig, name="1"):
    return [
        (segment["state"], "forced" if path["reason"] == "forced" else "final")
        for path in rig.got("path", name)
        for segment in path["segments"]
        for _ in range(segment["start"], segment["end"])
    ]


@pytest.mark.parametrize("seed", range(4))
def test_the_chart_is_what_was_published_and_then_the_best_guess(seed):
    random = np.random.default_rng(seed)
    rig = Rig(model=STICKY, decoder="max_window = 4")
    views = watch(rig)
    for turn in range(150):
        names, values = random.integers(3, size=5), random.normal(0.5, 1, 5)
        rig.process([Incoming(f"s/{n}", b"%f" % v) for n, v in zip(names, values, strict=True)])
        if turn == 70:
            rig.end()
        if turn % 40 == seed:
            views.stream("d", "1", 10)
    rig.send(0.5)

    chart, path, final = views.stream("d", "1", MOST_STEPS)["chart"], drawn(views), published(rig)
    assert chart["steps"] == [estimate["step"] for estimate in rig.got("estimate")]
    np.testing.assert_allclose(chart["probabilities"][0], rig.beliefs(), atol=1e-4)
    assert {kind for _, kind in path} == {"final", "forced", "provisional"}
    assert path[: len(final)] == final
    assert drawn(views, last=20) == path[-20:]
    rest = published(rig.end())[len(final) :]
    assert path[len(final) :] == [(state, "provisional") for state, _ in rest]


def test_episodes_that_break_off_inside_a_batch_line_up():
    rig = Rig(model=RIGID)
    views = watch(rig)
    rig.send(list("aaa" + "b" * 9 + "a" * 9)).end()
    assert len(rig.path()) == 3
    assert drawn(views) == published(rig)


def test_an_idle_stream_is_shown_without_waking_it_or_changing_any():
    rig = Rig()
    views = watch(rig)
    rig.send("a", "b", "b").wait(60)
    awake = drawn(views)
    rig.checkpoint(idle_before=100)
    rig.send("a", topic="s/2")
    before = list(rig.engine.changes())

    listed = [(s["name"], s["state"], s["idle"]) for s in views.streams("")["streams"]]
    assert listed == [("1", "s1", True), ("2", "s0", False)]
    assert drawn(views) == awake
    assert drawn(views, "2") == [("s0", "provisional")]
    assert rig.engine.runtimes["d"].streams.archived == {"1"}
    assert list(rig.engine.changes()) == before


def test_after_a_restart_the_chart_starts_at_the_next_step():
    rig = Rig().send("a", "b").restart()
    views = watch(rig)
    assert views.stream("d", "1", 100)["chart"] is None
    rig.send("b").end()
    assert drawn(views) == [("s1", "final")]


def test_history_outlives_a_reload_unless_the_states_change():
    rig = Rig()
    views = watch(rig)
    rig.send("a", "a").reload(model=M.replace("0.9, 0.1", "0.7, 0.3")).send("a")
    assert len(drawn(views)) == 3
    rig.reload(model=M.replace("s1", "other")).send("a")
    assert len(drawn(views)) == 1


def test_a_state_that_a_reload_took_away_is_not_shown():
    rig = Rig().send("a").reload(model=M.replace("s0", "other"))
    assert [(s["state"], s["colour"]) for s in watch(rig).streams("")["streams"]] == [(None, None)]


def test_memory_is_bounded_and_a_watched_stream_outlasts_the_crowd():
    rig = Rig(model=GAUSSIANS, decoder='estimates = "off"')
    views = watch(rig, size=100_000)
    rig.send(1, 2, 3).send(4, topic="s/unwatched")
    views.stream("d", "1", 100)
    crowd = [Incoming(f"s/crowd{n}", str([n] * 50).encode()) for n in range(50)]
    tracemalloc.start()
    for _ in range(40):
        rig.engine.process(Turn(0, crowd))
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 600_000  # all 100,000 steps would take over 5 MB
    assert views.stream("d", "1", 100)["chart"]["lowest"] == [[1, 2, 3]]
    assert views.stream("d", "unwatched", 100)["chart"] is None
    assert set(views.stream("d", "crowd49", 1000)["chart"]["lowest"][0]) == {49}


def test_search_finds_any_stream_among_many_and_lists_in_natural_order():
    rig = Rig()
    views = watch(rig)
    rig.process([Incoming(f"s/Plug-{number}", b"a") for number in reversed(range(3000))])
    assert views.streams("")["more"]
    assert len(views.streams("")["streams"]) == 100
    assert views.streams("Plug-1")["streams"][0]["name"] == "Plug-1"
    found = [stream["name"] for stream in views.streams("PLUG-299")["streams"]]
    assert found == ["Plug-299", *(f"Plug-299{digit}" for digit in range(10))]
    assert views.streams("(") == {"streams": [], "more": False}
    assert views.stream("d", "absent", 1) is views.stream("absent", "Plug-1", 1) is None


PLUG = {"decoder": 'tick = "5s"', "input": 'hold = "forever"\navailability_topic = "up/{stream}"'}


def heard(views):
    listed = views.streams("")["streams"]
    return [(s["offline"], s["state"], s["heard"] and s["heard"] - START) for s in listed]


def silences(views, last=MOST_STEPS):
    """From when to when the chart has no probabilities, and so no reading and no path."""
    chart = views.stream("d", "1", last)["chart"]
    blank = np.flatnonzero(np.isnan(chart["probabilities"][0]))
    found = [chart["edges"][at : at + 2] for at in blank]
    spans = [span for part in chart["path"] for span in part["spans"]]
    assert np.isnan(chart["lowest"][0])[blank].all()
    assert not any(left < end and start < right for left, right in spans for start, end in found)
    return [(start - START, end - START) for start, end in found]


def test_an_offline_stream_has_the_time_of_its_last_reading_and_not_of_its_last_tick():
    rig = Rig(**PLUG)
    views = watch(rig)
    rig.send("a", at=1).wait(100)
    assert heard(views) == [(False, "s0", 1)]
    rig.send("offline", topic="up/1").send("offline", topic="up/2").wait(200).checkpoint()
    assert heard(views) == [(True, "s0", 1)], "a device that never read is no stream"


def test_missing_readings_do_not_make_a_stream_look_fresh():
    rig = Rig()
    views = watch(rig)
    rig.send("a", at=1).send("null", at=500).wait(700)
    assert heard(views) == [(True, "s0", 1)]


@pytest.mark.parametrize("leaves", [100, 20_000], ids=["each step drawn", "steps in groups"])
def test_nothing_is_drawn_while_a_ticking_stream_was_offline(leaves):
    rig = Rig(**PLUG)
    views = watch(rig)
    rig.send("a", at=1).send("offline", topic="up/1", at=leaves + 1)
    rig.send("online", topic="up/1", at=2 * leaves - 2).send("a").wait(3 * leaves)
    assert silences(views) == [(leaves + 5, 2 * leaves)]


def test_nothing_is_drawn_for_a_silence_that_made_a_stream_stale():
    rig = Rig()
    views = watch(rig)
    for time in (10, 20, 30, 330, 340, 2000, 2010, 30_000, 30_010):
        rig.send("a", at=time)
    assert rig.availability() == ["online", "offline", "online"]
    assert silences(views) == silences(views, last=5) == [(2020, 30_000)]
