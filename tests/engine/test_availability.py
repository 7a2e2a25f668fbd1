"""No evidence, no claim."""

import pytest

from streamhmm import InputError
from streamhmm.protocol.messages import Incoming
from tests.support.engines import START, M, Rig, config_text, queued
from tests.support.washer import CONFIG, MODEL, TOPIC, washer

TICK = 'tick = "10s"\n'
UP = 'hold = "forever"\navailability_topic = "s/{stream}/up"\n'
BOTH = 'hold = "forever"\navailability_topic = ["s/{stream}/up", "bridge"]'
HOUR = 3600


def test_a_plug_that_goes_offline_in_mid_wash_never_says_that_the_washing_is_done():
    rig = washer().send({"power": 500}, topic=TOPIC, at=1)
    rig.send({"state": "offline"}, topic=f"{TOPIC}/availability", at=62).wait(6 * HOUR)
    assert (rig.states(), rig.availability()) == (["running"], ["online", "offline"])
    assert (rig.path(), rig.got("path")[-1]["reason"]) == ({1: ["running"] * 12}, "ended")
    assert rig.engine.next_due == float("inf")
    rig.checkpoint(idle_before=-1)
    assert not rig.engine.runtimes["d"].streams.live


def test_a_short_drop_out_does_not_restart_a_wash():
    rig = washer().send({"power": 500}, topic=TOPIC, at=1)
    rig.send("offline", topic=f"{TOPIC}/availability", at=62).restart()
    rig.send("online", topic=f"{TOPIC}/availability", at=90).send({"power": 0}, topic=TOPIC)
    rig.send({"power": 300}, topic=TOPIC, at=101).wait(200)
    assert (rig.states(), rig.availability()) == (["running"], ["online", "offline", "online"])


@pytest.mark.parametrize("model", [M, "min_dwell.s1 = 3\n" + M])
@pytest.mark.parametrize("away", [1, 4, 5000])
def test_the_next_episode_starts_from_beliefs_aged_by_the_gap(model, away):
    rig = Rig(model=model, decoder=TICK + "smoothing_lag = 1", input=UP).send("b")
    rig.send("offline", topic="s/1/up", at=15).restart().reload(
        model=model, decoder=TICK + "smoothing_lag = 1\nstate_steps = 2", input=UP
    )
    rig.send("online", topic="s/1/up", at=10 * away + 15).send("a").wait(10 * away + 30)
    truth, readings = rig.engine.setup.decoders["d"].model, ["b", "b", *[None] * away, "a", "a"]
    first, second = rig.got("estimate")[2:]
    assert (first["episode"], first["step"]) == (2, 0)
    assert first["probabilities"]["s0"] == pytest.approx(truth.filter(readings)[-2, 0])
    assert second["smoothed"]["probabilities"]["s0"] == pytest.approx(truth.smooth(readings)[-2, 0])


def test_the_state_does_not_drift_while_a_hold_has_run_out():
    rig = Rig(decoder=TICK, input='hold = "20s"').send("b").wait(HOUR)
    assert rig.got("estimate")[-1]["state"] == "s0"
    assert (rig.states(), rig.availability(), rig.times()[-1]) == (
        ["s1"],
        ["online", "offline"],
        610,
    )
    segments = [segment for path in rig.got("path") for segment in path["segments"]]
    assert all(each.get("approximate") for each in segments if each["end"] > 3)
    assert not any("approximate" in each for each in rig.got("estimate"))


def test_nor_at_a_missing_or_impossible_reading_without_a_tick():
    assert Rig().send("b", *["null"] * 9).states() == ["s1"]
    assert Rig().send("null").states() == []


@pytest.mark.parametrize(
    ("decoder", "stale"), [(TICK, 600), ('tick = "5m"', 3000), (TICK + 'stale_after = "30s"', 30)]
)
def test_a_ticking_stream_is_stale_after(decoder, stale):
    start = -START % 300
    rig = Rig(decoder=decoder, input='hold = "0s"').send("a", at=start).wait(start + stale - 1)
    assert rig.availability() == ["online"]
    assert rig.wait(start + stale).availability() == ["online", "offline"]
    assert rig.send("null").wait(2 * HOUR).availability() == ["online", "offline"]


def test_without_a_tick_only_the_topic_changes_and_a_slow_sensor_is_learned():
    rig = Rig().send("a").wait(599)
    rig.checkpoint(idle_before=HOUR)
    assert rig.restart().wait(600).availability() == ["online", "offline"]
    rig.send("b", at=HOUR).send("b", at=2 * HOUR).wait(12 * HOUR - 1)
    assert rig.availability() == ["online", "offline", "online"]
    assert rig.wait(12 * HOUR).availability()[-1] == "offline"
    assert rig.end().path() == {1: ["s1"] * 3}


def test_without_a_tick_an_availability_topic_counts_too():
    rig = (
        Rig(input='availability_topic = "s/{stream}/up"').send("a").send("offline", topic="s/1/up")
    )
    assert rig.send("b").availability() == ["online", "offline"]
    assert (rig.send("online", topic="s/1/up").availability()[-1], len(rig.beliefs())) == (
        "online",
        2,
    )


def test_a_stream_may_never_be_stale():
    assert Rig(decoder='stale_after = "forever"').send("a").wait(1e7).availability() == ["online"]
    with pytest.raises(InputError, match="stale_after: must be longer"):
        Rig(decoder='stale_after = "0s"')


def test_an_input_is_offline_while_any_of_its_topics_says_so():
    rig = Rig(decoder=TICK, input=BOTH).send("a").send("a", topic="s/2")
    rig.send({"state": "offline"}, topic="bridge", at=15).restart().send("offline", topic="s/1/up")
    assert rig.send("a", topic="s/3").wait(HOUR).availability("3") == ["offline"]
    rig.send("online", topic="bridge").send("b").send("b", topic="s/2").wait(HOUR + 60)
    assert (rig.availability(), rig.times()) == (["online", "offline"], [0, 10])
    assert rig.availability("2") == ["online", "offline", "online"]
    assert [error["kind"] for error in rig.got("errors")] == ["offline"] * 2


def test_a_stream_is_online_while_one_of_its_inputs_is():
    model = M + M[M.index("[emissions") :].replace(".x", ".y")
    config = config_text(TICK, UP) + '[decoders.d.inputs.y]\ntopic = "y/{stream}"\nhold = "1h"'
    rig = Rig(config, model).send("a").send("b", topic="y/1").send("offline", topic="s/1/up", at=5)
    expected = rig.engine.setup.decoders["d"].model.filter({"x": ["a", None], "y": ["b", "b"]})
    assert rig.wait(10).beliefs() == expected[:, 0].round(6).tolist()
    assert rig.availability() == ["online"]


@pytest.mark.parametrize(
    ("words", "there", "gone"),
    [("", "ready", "lost"), ("", "sleeping", "disconnected"), ('["Weg", "kaputt"]', "da", "weg")],
)
def test_a_device_s_own_words(words, there, gone):
    rig = Rig(decoder=TICK, input=UP + f"offline_words = {words}" * bool(words))
    rig.send("a").send(there, topic="s/1/up", at=5).send(gone, topic="s/1/up", at=15).wait(HOUR)
    assert (rig.times(), rig.availability(), rig.got("errors")) == (
        [0, 10],
        ["online", "offline"],
        [],
    )


def test_an_empty_payload_ends_a_hold_as_null_does():
    made = {"decoder": TICK, "input": 'field = "value"\nhold = "forever"'}
    empty, null = (
        Rig(**made).send({"value": "b"}).send(last, at=15).wait(HOUR)
        for last in ("", {"value": None})
    )
    assert empty.published == null.published
    assert (empty.states(), empty.availability()) == (["s1"], ["online", "offline"])


@pytest.mark.parametrize(("delay", "states"), [(1, ["s0", "s1"]), (HOUR, ["s0"])])
@pytest.mark.parametrize("retain", [False, True])
def test_a_reading_counts_if_online_follows_soon(retain, delay, states):
    rig = Rig(decoder=TICK, input=UP).send("a").send("offline", topic="s/1/up", at=5)
    rig.send("b", retain=retain, at=50).restart().send("online", topic="s/1/up", at=50 + delay)
    assert rig.wait(2 * HOUR).states() == states
    assert len(rig.got("errors")) == 2 - len(states)


@pytest.mark.parametrize(("power", "states"), [(400, ["idle", "running"]), (0, ["idle"])])
def test_a_plug_that_came_back_during_a_restart(power, states):
    up = f"{TOPIC}/availability"
    rig = washer().send({"power": 0}, topic=TOPIC, retain=True).send("offline", topic=up, at=20)
    rig.back(100, queued({"power": power}, TOPIC, True), queued("online", up, True)).wait(200)
    assert (rig.states(), rig.availability()[-1]) == (states, "online")


def test_a_dead_device_is_never_online_whichever_retained_message_comes_first():
    rig = Rig(decoder=TICK, input=UP).send("a", retain=True, at=1)
    rig.send("offline", topic="s/1/up", retain=True).wait(HOUR)
    assert (rig.beliefs(), rig.availability()) == ([], ["offline"])


def test_passing_sensors_go_offline_and_give_way():
    fields = 'field = "v"\nstream_field = "id"\nhold = "10m"'
    rig = Rig(decoder='tick = "1m"', input=fields, topic="radio", service="max_streams = 20")
    for n in range(100):
        rig.send({"v": "a", "id": n}, topic="radio", at=n * 300)
        if n % 7 == 0:
            rig.restart()
    rig.wait(48 * HOUR)
    assert all(rig.availability(str(n)) == ["online", "offline"] for n in range(100))
    assert {len(rig.beliefs(str(n))) for n in range(100)} == {19}
    assert (len(rig.engine.runtimes["d"].streams), rig.got("errors")) == (20, [])


def test_an_offline_stream_that_gives_way_publishes_the_rest_of_its_path():
    rig = Rig(service="max_streams = 1").send("a").send("a", topic="s/2", at=HOUR)
    assert (rig.path(), len(rig.beliefs("2"))) == ({1: ["s0"]}, 1)


def test_home_assistant_s_own_status_can_be_an_availability_topic():
    rig = Rig(input='availability_topic = "homeassistant/status"', service="home_assistant = true")
    rig.process([queued("a"), queued("offline", "homeassistant/status")])
    kinds = [m.topic.rpartition("/")[2] for m in rig.published if m.topic.startswith("streamhmm")]
    assert kinds == ["availability", "estimate", "state", "availability"]


def test_a_device_s_topic_speaks_for_all_the_streams_that_its_payloads_name():
    rig = Rig(decoder=TICK, input=UP + 'field = "v"\nstream_field = "id"')
    rig.send({"v": "a", "id": 7}).send({"v": "a", "id": 7}, topic="s/11").wait(5)
    rig.send("offline", topic="s/1/up")
    assert (rig.availability("1-7"), rig.availability("11-7")) == (
        ["online", "offline"],
        ["online"],
    )


@pytest.mark.parametrize("topic", [f"{TOPIC}/availability", "zigbee2mqtt/bridge/state"])
def test_a_retained_will_does_not_overrule_a_return_that_was_not_retained(topic):
    rig = washer()
    rig.process([will := Incoming(topic, b"offline", retain=True)], has_session=True)
    rig.send("online", topic=topic, at=5).send({"power": 0}, topic=TOPIC, packet_id=1).wait(20)
    rig.process([will])
    assert rig.wait(40).availability()[-1] == "online"
    last_word = Incoming(TOPIC, b'{"power": 0}', retain=True)
    rig.back(50, will, last_word).wait(60)
    assert rig.availability()[-1] == "offline", "it may be a new one"
    assert rig.send({"power": 500}, topic=TOPIC).wait(80).states() == ["idle", "running"]


def test_a_gateway_s_offline_counts_beside_a_device_s_own_words():
    rig = Rig(f'{CONFIG}offline_words = ["dead"]', MODEL).send({"power": 500}, topic=TOPIC)
    rig.send("offline", topic="zigbee2mqtt/bridge/state", at=50)
    assert rig.availability() == ["online", "offline"]


def test_a_reading_that_came_just_before_online_keeps_its_qos():
    rig, topic = washer(), f"{TOPIC}/availability"
    rig.send("offline", topic=topic).send({"power": 0}, topic=TOPIC, packet_id=1)
    assert (
        rig.send("online", topic=topic).wait(100).back(105).wait(7200).availability()[-1]
        == "online"
    )


def test_an_old_retained_reading_does_not_make_a_sensor_seem_slow():
    rig = Rig(input='field = "v"\ntime_field = "t"')
    rig.send({"v": "a", "t": START - 30 * 86_400}, retain=True).send({"v": "a", "t": START})
    assert rig.wait(700).availability()[-2:] == ["online", "offline"]
