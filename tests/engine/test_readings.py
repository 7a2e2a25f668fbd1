"""From payloads to steps and what is published for them."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamhmm.protocol.filters import check_filter
from streamhmm.protocol.messages import MAX_PAYLOAD_BYTES
from tests.support.engines import ABB, GAUSSIANS, M, Rig, config_text, strict_json

TWO_INPUTS = GAUSSIANS + '[emissions.y]\nfamily = "poisson"\nrate = [1, 5]\n'


@pytest.mark.parametrize("period", [1, 2, 3, 16])
def test_three_readings(period):
    rig = Rig(decoder=f"traceback_every = {period}").send("a")
    assert not any(rig.path().values())
    rig.send("b", "b").end()
    assert rig.beliefs() == ABB
    assert rig.path() == {1: ["s1", "s1", "s1"]}
    last = rig.got("estimate")[-1]
    assert last["log_likelihood"] == pytest.approx(-2.445301, abs=1e-6)
    assert sum(e["surprise"] for e in rig.got("estimate")) == pytest.approx(2.445301, abs=1e-6)
    assert list(last) == [
        *("episode", "step", "time", "state", "probabilities", "log_likelihood", "surprise")
    ]
    assert [(s["step"], s["state"]) for s in rig.got("state")] == [(0, "s0"), (1, "s1")]


def test_the_undecided_tail_is_provisional_and_goes_out_after_a_while():
    rig = Rig().send("a").wait(9.9)
    assert rig.got("path") == []
    segment = {"state": "s0", "start": 0, "end": 1, "time": "2023-11-14T22:13:20Z"}
    piece = {"episode": 1, "start": 0, "end": 0, "reason": "merged", "segments": []}
    assert rig.wait(100).got("path") == [piece | {"provisional": [segment]}]


def test_deliveries():
    rig = Rig().send("a", "z").end()
    found = {m.topic.split("/")[-1]: (m.qos, m.retain) for m in rig.published}
    assert found == {
        "estimate": (0, False),
        "errors": (0, False),
        "state": (1, True),
        "path": (1, False),
        "availability": (1, True),
    }


@pytest.mark.parametrize("word", ["null", "NaN", "None", " UNKNOWN\n", '"unavailable"', "[null]"])
def test_a_missing_reading_is_a_step_with_no_evidence(word):
    assert Rig().send("a", word, "b").beliefs() == [0.727273, 0.709091, 0.395866]


def test_a_missing_word_that_is_a_symbol_is_evidence():
    assert Rig(model=M.replace('"b"', '"unknown"')).send("a", "unknown").beliefs() == ABB[:2]


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        ("1e999", "not finite"),
        ('{"v": 1}', "has to name"),
        ("1e200", "too large"),
        (b"\xff\xfe", "not UTF-8"),
        ('{"v":', "not valid JSON"),
        ("12,5", "not a number"),
        ("[" * 100_000, "nested more than 64"),
        ("[[1]]", "not a number"),
        (json.dumps([0] * 100_001), "limit is 100000"),
        ("1" * (MAX_PAYLOAD_BYTES + 1), "too large"),
    ],
    ids=lambda given: repr(given)[:20],
)
def test_a_bad_message_is_reported_and_changes_nothing(payload, cause):
    rig = Rig(model=GAUSSIANS).send("4", payload, "6")
    (error,) = rig.got("errors")
    assert error["topic"] == "s/1"
    assert cause in error["reason"]
    assert len(error["reason"]) < 200
    assert rig.got("estimate") == Rig(model=GAUSSIANS).send("4", "6").got("estimate")


def test_an_unknown_symbol_in_a_batch_costs_only_itself():
    rig = Rig().send(["a", "z", "b"])
    assert rig.beliefs() == ABB[:2]
    assert "unknown symbol 'z'" in rig.got("errors")[0]["reason"]


def test_reports_are_rate_limited_but_all_are_counted():
    rig = Rig().send(*["z"] * 1000).send("z", at=5)
    assert len(rig.got("errors")) == 51
    assert rig.got("errors")[-1]["suppressed"] == 950
    assert rig.engine.results.trouble["d", "invalid"] == 1001


def test_messages_about_something_else_are_ignored():
    rig = Rig(input='field = "r.v"').send(
        "", {"battery": 1}, {"r": {}}, [], [{"x": 1}], {"r": {"v": "a"}}
    )
    assert (rig.beliefs(), rig.got("errors")) == (ABB[:1], [])


@pytest.mark.parametrize(
    ("field", "payload"),
    [
        ("v", [{"v": "a"}, {"other": 1}, {"v": "b"}, {"v": "B"}]),
        ("v", {"v": ["a", "b", "b"]}),
        ("all.f.v", {"all": [{"f": {"v": each}} for each in "abb"]}),
        ("pm2.5.v", {"pm2.5": {"v": ["a", "b", "b"]}}),
        ("rows.1", {"rows": [["b"], ["a", "b", "b"]]}),
    ],
)
def test_batches(field, payload):
    assert Rig(input=f'field = "{field}"').send(payload).beliefs() == ABB


def test_estimates_for_each_message_or_none():
    assert Rig(decoder='estimates = "message"').send(["a", "b"], "b").beliefs() == ABB[1:]
    silent = Rig(decoder='estimates = "off"').send("a", "b")
    assert (silent.beliefs(), len(silent.got("state"))) == ([], 2)


def test_inputs_that_share_a_topic_make_one_step():
    config = (
        config_text(input='field = "x"')
        + '[decoders.d.inputs.y]\ntopic = "s/{stream}"\nfield = "y"'
    )
    rig = Rig(config, TWO_INPUTS).send({"x": 5, "y": 2}, {"y": 7}, '{"x": NaN, "y": 0}')
    model = rig.engine.setup.decoders["d"].model
    expected = model.filter({"x": [5, None, None], "y": [2, 7, 0]})[:, 0]
    assert rig.beliefs() == expected.round(6).tolist()


def test_an_outlier():
    (estimate,) = Rig(model=GAUSSIANS).send("1000").got("estimate")
    assert estimate["probabilities"] == {"s0": 0, "s1": 1}
    assert estimate["log_likelihood"] == pytest.approx(-490051.612086, abs=1e-6)


def test_a_run_of_impossible_readings_starts_a_new_episode():
    stuck = M.replace("[[0.9, 0.1], [0.2, 0.8]]", "[[1, 0], [0, 1]]\ninitial = [1, 0]")
    stuck = stuck.replace("[[0.8, 0.2], [0.3, 0.7]]", "[[1, 0], [0, 1]]")
    for messages in (["a", "b", "null", "b", "b", "b"], [["a", "b", None, "b", "b", "b"]]):
        rig = Rig(model=stuck).send(*messages).end()
        seen = [
            (e["episode"], e["step"], e["state"], "impossible" in e) for e in rig.got("estimate")
        ]
        assert seen == [
            *[(1, 0, "s0", False), (1, 1, "s0", True), (1, 2, "s0", False), (1, 3, "s0", True)],
            *[(2, 0, "s1", False), (2, 1, "s1", False)],
        ]
        assert rig.path() == {1: ["s0"] * 4, 2: ["s1"] * 2}


def test_a_full_window_forces_its_older_half():
    apart = M.replace("[[0.9, 0.1], [0.2, 0.8]]", "[[1, 0], [0, 1]]")
    rig = Rig(model=apart, decoder="max_window = 4").send(["a"] * 4 + ["b"]).end()
    forced, ended = rig.got("path")
    assert (forced["reason"], forced["start"], forced["end"]) == ("forced", 0, 2)
    assert [(s["start"], s["end"]) for s in forced["provisional"]] == [(2, 4)]
    assert (ended["reason"], ended["start"], ended["end"]) == ("ended", 2, 5)


def test_commands():
    rig = Rig().end().send("a").send("end", topic="streamhmm/d/1/command", retain=True)
    assert rig.got("path") == []
    rig.send("stop", " END\n", "end", topic="streamhmm/d/1/command").send("a")
    assert "unknown command" in rig.got("errors")[0]["reason"]
    assert [path["reason"] for path in rig.got("path")] == ["ended"]
    assert [(e["episode"], e["step"]) for e in rig.got("estimate")] == [(1, 0), (2, 0)]


def test_our_own_output_is_never_decoded():
    rig = Rig(topic="#", service="home_assistant = true").send("a")
    for message in list(rig.published):
        rig.send(message.payload, topic=message.topic)
    rig.send("online", topic="streamhmm/status").send("{}", topic="streamhmm/errors")
    assert (rig.beliefs("default"), rig.got("errors")) == (ABB[:1], [])


def test_valid_range():
    rig = Rig(model=GAUSSIANS, input="valid_range = [0, 100]").send("4", "-127", "1e200", "100")
    assert rig.beliefs() == Rig(model=GAUSSIANS).send("4", "nan", "nan", "100").beliefs()


def test_switch_words():
    model = M.replace('"a", "b"', '"off", "on"')
    for words in (["OFF", "On", "ON"], ["false", "True", "1"], [[0, True, "yes"]]):
        assert Rig(model=model).send(*words).beliefs() == ABB


def test_filters_leave_out_what_is_not_ours():
    rig = Rig(input='field = "v"\nexclude = "s/bridge"\nwhere = { kind = 7 }')
    rig.send("nonsense", topic="s/bridge").send(
        {"v": "z"}, {"v": "z", "kind": 8}, {"v": "a", "kind": "7"}
    )
    assert (rig.beliefs(), rig.got("errors")) == (ABB[:1], [])


@pytest.mark.parametrize("name", ["a/b", "#", "+", "a%2Fb", "x\0y", "\ud800", "\uffff", 7.0, "é"])
def test_any_stream_name_stays_one_topic_level(name):
    rig = Rig(topic="all", input='field = "v"\nstream_field = "id"')
    rig.send({"v": "a", "id": name}, {"v": "a", "id": "a%252Fb"}, topic="all")
    topics = {message.topic for message in rig.published if message.topic.endswith("estimate")}
    assert len(topics) == 2
    for topic in topics:
        check_filter(topic)
        assert topic.count("/") == 3
        assert not {"+", "#"} & set(topic)


def test_the_state_waits_for_confidence_or_for_steps():
    readings = "aaababbbbaba"

    def changes(decoder):
        return [(s["step"], s["state"]) for s in Rig(decoder=decoder).send(*readings).got("state")]

    assert changes("") == [(0, "s0"), (5, "s1"), (9, "s0"), (10, "s1"), (11, "s0")]
    assert changes("state_steps = 2") == [(1, "s0"), (6, "s1")]
    assert changes("state_confidence = 0.8") == [(1, "s0"), (7, "s1")]


def test_smoothing_and_forecasts():
    rig = Rig(decoder="smoothing_lag = 2\nforecast = [1, 2]").send(*"abbab")
    estimates, model = rig.got("estimate"), rig.engine.setup.decoders["d"].model
    ahead = {steps: round(p["s0"], 6) for steps, p in estimates[0]["forecast"].items()}
    assert ahead == {"1": 0.709091, "2": 0.696364}
    assert ["smoothed" in each for each in estimates] == [False, False, True, True, True]
    for step, each in enumerate(estimates[2:]):
        expected = model.smooth(list("abbab"[: step + 3]))[step, 0]
        assert each["smoothed"]["step"] == step
        assert each["smoothed"]["probabilities"]["s0"] == pytest.approx(expected)


def test_an_anomaly_is_raised_and_cleared():
    model = GAUSSIANS + "[anomaly]\nthreshold = 4\nusual = 1.5\nwindow = 5"
    rig = Rig(model=model).send([0] * 20 + [5] * 5 + [0] * 30)
    raised, cleared = rig.got("anomaly")
    assert (raised["anomalous"], cleared["anomalous"]) == (True, False)
    assert 20 <= raised["step"] < 25 < cleared["step"]


documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("vtinx"), inner),
    max_leaves=12,
)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.lists(documents | st.binary(max_size=8), max_size=5), st.booleans())
def test_no_payload_harms_the_engine(messages, ticks):
    fields = 'field = "v"\ntime_field = "t"\nid_field = "n"\n' + 'hold = "1m"' * ticks
    rig = Rig(model=GAUSSIANS, decoder='tick = "10s"' * ticks, input=fields)
    rig.send(*messages).restart().send({"v": 1}, topic="s/2").wait(30).end()
    assert rig.beliefs("2")
    assert not rig.engine.results.trouble["d", "internal"]
    for message in rig.published:
        assert b"null" not in message.payload or "reason" in strict_json(message.payload)


@pytest.mark.parametrize(
    ("payload", "expected", "errors"),
    [
        ("[null, 0.8]", [], 1),
        ("[null, null]", [0.5], 0),
        ("[null, [0.8, 0.2]]", [0.5, 0.830189], 0),
        ('[{"s0": 0.8, "s1": 0.2}, [0.1, 0.9]]', [0.8, 0.260274], 0),
    ],
)
def test_a_vector_with_holes_is_told_from_a_batch(payload, expected, errors):
    rig = Rig(model=M[: M.index("family")] + 'family = "classifier"\npriors = [0.5, 0.5]')
    assert (rig.send(payload).beliefs(), len(rig.got("errors"))) == (expected, errors)
