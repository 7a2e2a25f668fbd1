"""Repeats, restarts, reloads and limits: each reading counts once, whatever happens."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamhmm.protocol.messages import Incoming
from tests.support.engines import ABB, GAUSSIANS, START, M, Rig, config_text

COUNTED = 'field = "v"\nid_field = "n"'
SWAPPED = """
states = ["s1", "s0"]
transitions = [[0.8, 0.2], [0.1, 0.9]]
[emissions.x]
family = "categorical"
symbols = ["b", "a"]
probabilities = [[0.7, 0.3], [0.2, 0.8]]
"""

KINDS = {
    "plain": ("max_window = 5", ""),
    "timed": ("smoothing_lag = 3\nstate_steps = 2", 'time_field = "t"\nid_field = "n"'),
    "ticks": ('tick = "5s"\nforecast = 2', 'hold = "8s"\naggregate = "mean"'),
    "timed ticks": ('tick = "5s"', 'time_field = "t"\nhold = "1m"'),
}
MODELS = [
    GAUSSIANS + "[anomaly]\nthreshold = 9\nwindow = 3\nusual = 5",
    GAUSSIANS.replace(
        "transitions = [[0.9, 0.1], [0.2, 0.8]]", 'mean_dwell = ["30s", "1m"]\nmin_dwell.s1 = "15s"'
    ),
]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(), st.sampled_from(list(KINDS)), st.sampled_from(MODELS))
def test_batches_restarts_and_reloads_change_no_value(seed, kind, model):
    chance, (decoder, input) = random.Random(seed), KINDS[kind]
    parts = {"model": model, "decoder": decoder, "input": 'field = "v"\n' + input}
    calm, troubled, count = Rig(**parts), Rig(**parts), 0
    for time in range(0, 90, 3):
        messages = []
        for count in range(count + 1, count + 1 + chance.randrange(4)):  # noqa: B020
            value, made = chance.gauss(5, 1), START + time - 4 * chance.random()
            text = f'{{"v": {value}, "t": {made}, "n": {count}}}'
            messages.append(Incoming(f"s/{chance.randrange(2)}", text.encode()))
        calm.wait(time).process(messages)
        troubled.wait(time)
        for message in messages:
            troubled.process([message])
            if chance.random() < 0.3:
                troubled.restart()
            elif chance.random() < 0.2:
                troubled.checkpoint(idle_before=1000)
            elif chance.random() < 0.2:
                every = f"\ntraceback_every = {chance.randint(1, 9)}"
                troubled.reload(**parts | {"decoder": decoder + every})
    for stream in "01":
        assert calm.end(stream).path(stream) == troubled.end(stream).path(stream) != {}
        for output in ("estimate", "state", "anomaly"):
            assert calm.got(output, stream) == troubled.got(output, stream)


def test_a_retained_reading_counts_once():
    rig = Rig().send("a", "a", retain=True).restart().send("a", retain=True)
    assert rig.beliefs() == ABB[:1]
    assert rig.send("b").send("a", "b", retain=True).beliefs() == ABB[:2]
    assert rig.send("b").beliefs() == ABB


def test_a_retained_change_that_we_missed_is_new():
    assert Rig().send("a").send("b", retain=True).beliefs() == ABB[:2]


@pytest.mark.parametrize(
    ("ids", "steps", "gaps"),
    [
        ([1, 2, 2, 3], 3, 0),
        ([1, 2, 3, 1, 2, 3, 4], 4, 0),
        ([1, 5, 3, 3, 5], 3, 3),
        ([0, 0, 1, 2, 0, 1, 2], 6, 0),
        ([7000, 7001, 0, 1], 4, 0),
        ([7000, 7001, 3, 4], 4, 0),
        ([65535, 0, 0, 1], 3, 0),
        ([1, 2**60, 2, 3], 4, 2**60 - 2),
    ],
)
def test_ids(ids, steps, gaps):
    rig = Rig(input=COUNTED).send(*({"v": "a", "n": id} for id in ids))
    assert (len(rig.beliefs()), rig.engine.results.counts["d", "gaps"]) == (steps, gaps)


def test_a_redelivery_from_id_zero_is_no_restart():
    first = [{"v": "a", "n": id} for id in range(3)]
    assert len(Rig(input=COUNTED).send(*first).send(*first, duplicate=True).beliefs()) == 3


def test_an_id_may_belong_to_a_whole_batch():
    batch = {"v": ["a", "b", "b"], "n": 4}
    assert Rig(input=COUNTED).send(batch, batch).beliefs() == ABB


def test_idle_streams_leave_memory_and_come_back():
    rig = Rig().send("a").wait(700)
    rig.checkpoint(idle_before=100)
    assert not rig.engine.runtimes["d"].streams.live
    assert rig.send("b", "b").end().beliefs() == ABB
    assert rig.path() == {1: ["s1"] * 3}


def test_max_streams_refuses_newcomers_until_one_has_ended():
    rig = Rig(service="max_streams = 2")
    rig.send("a").send("a", topic="s/2").restart().send("a", topic="s/3").send("b")
    assert (rig.beliefs(), rig.beliefs("3")) == (ABB[:2], [])
    assert "max_streams" in rig.got("errors")[0]["reason"]
    rig.end().restart().send("a", topic="s/3").end("3").restart().send("a")
    assert rig.beliefs("3") == ABB[:1]
    assert rig.got("estimate")[-1]["episode"] > 1
    assert len(rig.restart().shelf.records) == 2


def test_beliefs_and_the_undecided_path_carry_over_by_name():
    rig = Rig().send("a", "b").reload(model=SWAPPED).send("b").end()
    assert rig.beliefs() == ABB
    assert rig.got("estimate")[-1]["log_likelihood"] == pytest.approx(-2.445301, abs=1e-6)
    assert rig.path() == {1: ["s1"] * 3}
    assert [each["state"] for each in rig.got("state")] == ["s0", "s1"]


def test_beliefs_carry_over_between_models_with_and_without_zeros():
    apart = M.replace("[[0.9, 0.1], [0.2, 0.8]]", "[[1, 0], [0, 1]]")
    rig = Rig().send("a").reload(model=apart).send("null").reload(model=M).send("b")
    assert rig.beliefs() == [0.727273, 0.727273, 0.410526]


def test_new_helper_states_keep_the_beliefs_in_a_new_episode():
    rig = Rig().send("a").reload(model="min_dwell.s0 = 3\n" + M).send("null")
    assert rig.beliefs() == [0.727273, 0.727273]
    assert rig.path() == {1: ["s0"]}


def test_other_state_names_end_the_episode():
    rig = Rig().send("a").reload(model=M.replace('"s0", "s1"', '"x", "y"')).send("a")
    assert rig.path() == {1: ["s0"]}
    assert [(each["episode"], each["state"]) for each in rig.got("state")] == [(1, "s0"), (2, "x")]


def test_a_removed_decoder_publishes_the_rest_and_leaves_no_records():
    other = config_text().replace("decoders.d", "decoders.e")
    rig = Rig().send("a").restart().reload(other)
    assert (rig.path(), rig.shelf.records) == ({1: ["s0"]}, {})
    assert rig.restart().reload().send("a").got("estimate")[-1]["episode"] > 1
