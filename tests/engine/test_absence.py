"""Time that we did not see: absences, backlogs, old messages and clocks that were set."""

from itertools import pairwise

import pytest

from streamhmm.ingest import backlog
from streamhmm.ingest.present import Lost
from streamhmm.protocol.messages import Incoming
from streamhmm.times import parse_time
from tests.support.engines import ABB, GAUSSIANS, START, M, Rig, queued
from tests.support.washer import CONFIG, MODEL, TOPIC, wash, washer

TICK = 'tick = "10s"\n'
TIMED = 'field = "v"\ntime_field = "t"\n'
RATES = GAUSSIANS.replace("transitions = [[0.9, 0.1], [0.2, 0.8]]", 'mean_dwell = ["1h", "1h"]')
HOUR, DAY = 3600, 86_400


def segments(rig):
    return [segment for path in rig.got("path") for segment in path["segments"]]


def idle_washer(packet_id=1):
    return washer().send({"power": 0}, topic=TOPIC, packet_id=packet_id).wait(60)


def test_a_wash_during_an_hour_s_downtime_is_one_cycle_with_approximate_times():
    rig = idle_washer().back(60 + HOUR, *(queued(each, TOPIC) for each in wash(40))).wait(2 * HOUR)
    assert [(s["state"], "approximate" in s) for s in rig.got("state")] == [
        *[("idle", False), ("running", True), ("idle", True)]
    ]
    (path,) = rig.end().path().values()
    assert (path[0], path[-1], sum(a != b for a, b in pairwise(path))) == ("idle", "idle", 2)
    assert 40 * 12 <= path.count("running") <= 60 * 12
    assert all(each["approximate"] for each in segments(rig) if each["state"] == "running")
    assert "approximate" not in segments(rig)[-1]


@pytest.mark.parametrize("away", [2 * HOUR, 8 * HOUR, DAY])
@pytest.mark.parametrize("heartbeats", [0, 30])
def test_no_downtime_stretches_a_wash_s_dips_into_pauses(away, heartbeats):
    idle = [{"power": 0}] * heartbeats
    rig = idle_washer().back(away, *(queued(each, TOPIC) for each in (*idle, *wash(40), *idle)))
    assert rig.wait(away + HOUR).states() == ["idle", "running", "idle"]
    (path,) = rig.end().path().values()
    assert sum(a != b for a, b in pairwise(path)) == 2


def test_the_last_of_many_readings_is_still_held_when_we_are_back():
    rig = Rig(CONFIG.replace('"forever"', '"5m"'), MODEL).send({"power": 0}, topic=TOPIC).wait(60)
    rig.back(DAY, *(queued(each, TOPIC) for each in wash(40))).wait(DAY + HOUR)
    assert rig.states() == ["idle", "running", "idle"]


def test_other_devices_on_a_topic_do_not_shorten_one_s_changes():
    fields = 'field = "v"\nstream_field = "id"\nhold = "forever"'
    rig = Rig(model=GAUSSIANS, decoder=f"{TICK}state_steps = 4", input=fields, topic="s")
    waited = [queued({"v": v, "id": id}, "s") for v in (10, 0) for id in range(6)]
    rig.send({"v": 0, "id": 1}, topic="s", packet_id=1).wait(60).back(HOUR, *waited)
    assert rig.states() == ["s0", "s1", "s0"]


def test_live_readings_keep_their_times_while_a_backlog_waits_for_the_clock():
    rig = Rig().send("a").restart()
    rig.process([queued("a")] * 20, absent_since=-1.0, clock_is_unsure=True)
    rig.time = 30
    rig.process([queued("b")], clock_is_unsure=True)
    assert set_clock(rig, 2000).times() == [*range(0, 2001, 100), 2030]


def test_only_a_start_s_backlog_waits_for_the_clock():
    rig = Rig()
    rig.process([queued("a")], clock_is_unsure=True)
    rig.time = 20
    rig.process([queued("a")] * 20, absent_since=0.0, clock_is_unsure=True)
    rig.process([], clock_is_unsure=True)
    assert rig.times() == list(range(21))


def test_a_retained_reading_is_new_on_a_topic_that_we_had_left():
    rig = Rig()
    rig.process([queued("a")], has_session=True)
    rig.reload(topic="t/{stream}").wait(100).reload()
    rig.process([queued("b", retain=True)], has_session=True)
    assert rig.beliefs() == ABB[:2]


def test_a_few_changes_that_waited_each_hold_until_the_next():
    rig = idle_washer().back(60 + HOUR, *(queued({"power": w}, TOPIC) for w in (400, 0)))
    assert rig.states() == ["idle", "running", "idle"]
    assert rig.end().path()[1].count("running") * 5 == HOUR / 3


@pytest.mark.parametrize("away", [40, 500, 8 * HOUR])
@pytest.mark.parametrize("packet_id", [0, 1])
def test_a_dip_as_we_leave_or_return_is_not_the_end_of_a_wash(packet_id, away):
    rig = washer().send({"power": 500}, topic=TOPIC, packet_id=packet_id)
    rig.send({"power": 2}, topic=TOPIC, at=99, packet_id=packet_id).wait(100).restart()
    rig.time, waited = 100 + away, [queued(each, TOPIC) for each in wash(10)[: 61 * packet_id]]
    rig.process(waited, absent_since=-1.0, lost=Lost.QOS_0)
    rig.process([queued({"power": 500}, TOPIC)])
    assert rig.wait(away + 200).states() == ["running"]


@pytest.mark.parametrize("is_set", [True, False])
def test_a_backlog_waits_a_while_for_a_clock_that_is_not_set_yet(is_set):
    rig, waited = idle_washer().restart(), [queued(each, TOPIC) for each in wash(40)]
    rig.process(waited, absent_since=-1.0, clock_is_unsure=True)
    rig.time += 80
    rig.process([], timers=True, clock_is_unsure=True)
    assert (rig.times()[-1], rig.engine.next_due) == (60, START + 141)
    if is_set:
        assert set_clock(rig, HOUR).wait(2 * HOUR).states() == ["idle", "running", "idle"]
    else:
        rig.time += 11
        rig.process([], timers=True, clock_is_unsure=True)
        assert rig.times()[-1] == 150


@pytest.mark.parametrize("most", [250_000, 30])
def test_a_backlog_in_continuous_time(monkeypatch, most):
    monkeypatch.setattr(backlog, "_MOST_MESSAGES", most)
    rig = Rig(model=RATES).send("0")
    for part in (["0"] * 40, ["10"] * 20, ["0"] * 40):
        rig.restart().time = 1000
        rig.process(list(map(queued, part)), absent_since=-1.0)
    rig.wait(1000).send("0", at=1001).end()
    assert rig.path() == {1: ["s0"] * 41 + ["s1"] * 20 + ["s0"] * 41}
    assert all(a < b for a, b in pairwise(rig.times()))
    assert ["approximate" in e for e in rig.got("estimate")] == [False, *[True] * 100, False]


def test_each_stream_s_backlog_is_spread_by_itself_and_commands_keep_their_place():
    end = Incoming("streamhmm/d/1/command", b"end")
    rig = Rig().send("a").back(120, "b", "b", end, queued("a", "s/2"), "a")
    assert (rig.times(), rig.times("2")) == ([0, 24, 48, 96], [60])
    assert rig.beliefs() == [*ABB, ABB[0]]


def test_a_backlog_with_times_of_its_own_is_exact():
    rig = Rig(decoder=TICK, input=TIMED + 'hold = "1h"').send({"v": "a", "t": START}, packet_id=1)
    rig.wait(5).back(100, *({"v": v, "t": START + t} for v, t in [("b", 25), ("a", 55)])).wait(102)
    assert rig.beliefs() == Rig().send(*"aaabbbaaaaa").beliefs()
    assert not any(b"approximate" in message.payload for message in rig.published)


def test_a_hold_at_qos_0_runs_out_after_an_absence():
    rig = washer().send({"power": 500}, topic=TOPIC).wait(100).back(130).wait(DAY)
    assert (rig.states(), rig.availability()) == (["running"], ["online", "offline"])
    assert rig.times()[-1] == 100 + 600 + 595
    certain = [e for e in rig.got("estimate") if e["surprise"] > 1e-9]
    assert parse_time(certain[-1]["time"], None, 0) == START + 700
    marked = [
        t for t, e in zip(rig.times(), rig.got("estimate"), strict=True) if "approximate" in e
    ]
    assert marked == list(range(105, 131, 5))


@pytest.mark.parametrize("renewal", [{"retain": True}, {}])
def test_unless_a_reading_renews_it(renewal):
    rig = washer().send({"power": 500}, topic=TOPIC).wait(100).back(130)
    assert rig.send({"power": 500}, topic=TOPIC, **renewal).wait(HOUR).availability() == ["online"]


@pytest.mark.parametrize(("lost", "last"), [(Lost.QOS_0, "online"), (Lost.ANYTHING, "offline")])
@pytest.mark.parametrize("waited", [0, 3])
def test_a_hold_at_qos_1_lasts_unless_the_broker_lost_messages(lost, last, waited):
    readings = [queued({"power": 1}, TOPIC)] * waited
    assert idle_washer().back(400, *readings, lost=lost).wait(HOUR).availability()[-1] == last


def test_our_absence_is_not_the_sensor_s_silence():
    rig = Rig().send("a").send("", at=100).back(DAY).wait(DAY + 490)
    assert rig.availability() == ["online"]
    assert rig.wait(DAY + 520).availability() == ["online", "offline"]


def test_after_a_long_absence_only_the_newest_estimate_is_sent():
    rig = washer()
    for plug in range(5):
        rig.send({"power": 0}, topic=f"zigbee2mqtt/{plug}", packet_id=1)
    rig.wait(0).published.clear()
    rig.back(DAY + 1)
    assert [rig.times(str(plug)) for plug in range(5)] == [[DAY]] * 5
    assert rig.got("estimate")[0]["step"] == DAY / 5
    assert len(rig.published) < 20


@pytest.mark.parametrize("first", [{"retain": True}, {}])
def test_an_old_retained_reading_never_overrules_a_live_one(first):
    old = queued({"power": 212}, TOPIC, retain=True)
    rig = washer().send(old.payload, topic=TOPIC, **first).send({"power": 0}, topic=TOPIC, at=20)
    rig.send(old.payload, topic=TOPIC, retain=True, at=100).wait(200).back(210, old).wait(300)
    assert rig.states() == ["running", "idle"]


def test_nor_does_one_that_was_retained_while_we_listened():
    old, rig = queued({"power": 212}, TOPIC, retain=True), idle_washer()
    rig.process([queued(old.payload.decode(), TOPIC)], has_session=True)
    rig.send({"power": 0}, topic=TOPIC, at=100, packet_id=1).wait(200).checkpoint()
    assert rig.back(210, old).wait(300).states() == ["idle", "running", "idle"]
    rig.send({"power": 7}, topic=TOPIC, retain=True)
    assert rig.wait(400).states() == ["idle", "running", "idle"]


def test_a_change_that_was_retained_while_we_were_away_has_an_approximate_time():
    rig = idle_washer(0).back(500, Incoming(TOPIC, b'{"power": 400}', retain=True)).wait(510)
    assert [(s["state"], "approximate" in s) for s in rig.got("state")][1:] == [("running", True)]


@pytest.mark.parametrize(("tick", "hold"), [(TICK, 'hold = "1m"'), ("", "")])
def test_a_cache_that_is_published_again_is_no_sign_of_life(tick, hold):
    rig, cached = Rig(decoder=tick, input=TIMED + hold), {"v": "a", "t": START}
    assert rig.send(cached).send(cached, at=DAY).wait(DAY + 60).availability() == [
        *["online", "offline"]
    ]


def test_a_device_that_retains_all_it_says_may_come_back_to_an_earlier_value():
    idle, running = (queued({"power": power}, TOPIC, retain=True) for power in (0, 400))
    rig = washer().send(idle.payload, topic=TOPIC).send(running.payload, topic=TOPIC, at=20)
    rig.wait(50).back(60, idle).send(running.payload, topic=TOPIC, at=200).wait(250).back(
        260, running
    )
    rig.send(idle.payload, topic=TOPIC, at=300).wait(400).back(410, running).wait(500)
    assert rig.states() == ["idle", "running"] * 3


def test_a_retained_reading_that_overtakes_the_backlog_is_still_the_newest():
    rig = Rig().send("a").back(100, queued("b", retain=True), "a", "b")
    assert rig.beliefs() == Rig().send(*"aab").beliefs()


@pytest.mark.parametrize("seen", [0, 30])
def test_a_cache_that_is_published_again_with_an_old_time_stops_no_tick(seen):
    rig = Rig(decoder=TICK, input=TIMED + 'hold = "forever"').send({"v": "a", "t": START})
    for at in (1200, 1500, 4000):
        rig.send({"v": "a", "t": START + seen}, at=at)
    assert rig.wait(4102).times() == list(range(0, 4101, 10))


def test_a_late_redelivery_counts_but_never_decides_the_state():
    rig = Rig(model=GAUSSIANS).send("0", "0").send("10", "10", late=True).send("0")
    assert (len(rig.beliefs()), rig.states()) == (5, ["s0"])
    rig = Rig(model=GAUSSIANS, decoder=TICK, input='hold = "1h"').send("0").send("10", late=True)
    assert (rig.wait(60).states(), [e["kind"] for e in rig.got("errors")]) == (["s0"], ["late"])


def test_an_id_that_never_changes_costs_no_reading():
    values = [1, 2, 2, 3, 3, 3, 4, 5, 5, 6]
    rig = Rig(model=GAUSSIANS, input='field = "v"\nid_field = "n"')
    assert len(rig.send(*({"v": value, "n": 1} for value in values)).beliefs()) == 10
    assert len(rig.send({"v": 6, "n": 1}, duplicate=True).beliefs()) == 10


def set_clock(rig, by):
    rig.time += by
    rig.process([], timers=True, clock_set_by=by)
    return rig


@pytest.mark.parametrize("by", [3000, -3000, -20, 10 * 365 * DAY])
def test_a_step_of_our_clock_is_no_time_in_which_a_sensor_was_silent(by):
    rig = Rig(decoder=TICK, input='hold = "45s"').send("a").wait(21)
    set_clock(rig, by).wait(by + 60)
    assert rig.times() == [0, 10, 20, *(by + time for time in (30, 40, 50, 60))]
    assert rig.beliefs() == Rig().send(*"aaaaa", "null", "null").beliefs()
    assert (rig.availability(), list(rig.end().path())) == (["online"], [1])


@pytest.mark.parametrize("by", [3000, -20])
def test_nor_does_it_pass_in_continuous_time_or_move_a_device_s_own_clock(by):
    steady = Rig(model=RATES).send("0").send("5", at=600)
    stepped = set_clock(Rig(model=RATES).send("0").wait(30), by).send("5", at=600 + by)
    assert stepped.beliefs() == steady.beliefs()
    rig = Rig(model=M, decoder=TICK, input=TIMED + 'hold = "1h"').send({"v": "a", "t": START})
    set_clock(rig.wait(15), by).send({"v": "b", "t": START + 25}, at=25 + by).wait(42 + by)
    assert (rig.times(), rig.got("errors")) == ([0, 10, 20, 30, 40], [])


def test_steps_by_a_clock_that_is_not_set_yet_are_approximate():
    rig = Rig()
    rig.process([queued("a")], clock_is_unsure=True)
    assert [rig.got(kind)[0]["approximate"] for kind in ("estimate", "state")] == [True, True]
