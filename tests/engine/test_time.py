"""Ticks, holds, and readings that carry their own times."""

import json

import pytest

from streamhmm.protocol.messages import Incoming
from tests.support.engines import GAUSSIANS, START, M, Rig, config_text, payloads

TICK = 'tick = "10s"'
NEVER_STALE = '\nstale_after = "forever"'
TIMED = 'field = "v"\ntime_field = "t"\n'
SWITCH = M.replace('"a", "b"', '"off", "on"')
RATES = M.replace(
    "transitions = [[0.9, 0.1], [0.2, 0.8]]",
    "initial = [1, 0]\nrates = { s0 = { s1 = 0.01 }, s1 = { s0 = 0.02 } }",
)


def reading(value, time):
    return {"v": value, "t": START + time}


times = Rig.times


def beliefs(*readings, model=M):
    return Rig(model=model).send(*readings).beliefs()


def test_a_value_is_held_until_its_hold_runs_out():
    rig = Rig(decoder=TICK, input='hold = "1m"').send("a").send("b", at=10).wait(90)
    assert times(rig) == list(range(0, 91, 10))
    assert rig.beliefs()[2:4] == [0.213610, 0.133093]
    assert rig.beliefs() == beliefs("a", *"b" * 7, "null", "null")


def test_a_hold_of_nothing_and_a_missing_reading():
    rig = Rig(decoder=TICK, input='hold = "0s"').send("a", at=3).wait(20)
    assert rig.beliefs() == beliefs("a", "null")
    rig = Rig(decoder=TICK, input='hold = "forever"').send("a").send("unavailable", at=15).wait(30)
    assert rig.beliefs() == beliefs("a", "a", "null", "null")


@pytest.mark.parametrize(
    ("aggregate", "expected"),
    [("last", [4, 4]), ("mean", [5, 4]), ("max", [6, 4]), ("count", [3, 0])],
)
def test_aggregates(aggregate, expected):
    rig = Rig(model=GAUSSIANS, decoder=TICK, input=f'hold = "1h"\naggregate = "{aggregate}"')
    rig.send("5", "6", "nan", "4", at=1).wait(20)
    truth = Rig(model=GAUSSIANS).send(expected).got("estimate")
    assert [e["log_likelihood"] for e in rig.got("estimate")] == [
        e["log_likelihood"] for e in truth
    ]


@pytest.mark.parametrize("symbols", ['"off", "on"', "false, true", "0, 1"])
def test_a_short_pulse_is_not_lost(symbols):
    rig = Rig(model=M.replace('"a", "b"', symbols), decoder=TICK, input='hold = "forever"')
    rig.send("OFF").send("ON", at=12).send("OFF", at=13).wait(30)
    assert rig.beliefs() == beliefs(*"aaba")


@pytest.mark.parametrize("offline", ["Offline", {"state": "offline"}, "false"])
def test_going_offline_ends_the_hold_at_once(offline):
    rig = Rig(decoder=TICK, input='hold = "forever"\navailability_topic = "s/{stream}/up"')
    rig.send("a").send(offline, topic="s/1/up", at=15).send("online", topic="s/1/up", at=25)
    aged = beliefs("a", "a", "null", "null", "b", "b")
    assert rig.send("b", at=35).wait(50).beliefs() == aged[:2] + aged[4:]
    assert (times(rig), list(rig.path())) == ([0, 10, 40, 50], [1, 2])


def test_the_retained_value_of_a_dead_device_is_not_held():
    rig = Rig(decoder=TICK, input='hold = "forever"\navailability_topic = "s/{stream}/up"')
    rig.send("offline", topic="s/1/up", retain=True).send("a", retain=True).wait(10)
    rig.send("online", topic="s/1/up").wait(60)
    assert (rig.beliefs(), rig.availability()) == ([], ["offline"])


def test_several_topics_feed_one_stream():
    model = M + M[M.index("[emissions") :].replace(".x", ".y")
    config = (
        config_text(TICK, 'hold = "1h"')
        + '[decoders.d.inputs.y]\ntopic = "y/{stream}"\nhold = "0s"'
    )
    rig = Rig(config, model).send("a").send("b", topic="y/1", at=5).wait(20)
    expected = rig.engine.setup.decoders["d"].model.filter(
        {"x": list("aaa"), "y": [None, "b", None]}
    )
    assert rig.beliefs() == expected[:, 0].round(6).tolist()


def test_real_gaps_drive_a_continuous_time_model():
    rig = Rig(model=RATES).send("null").send("null", at=10).send("null", at=3600)
    assert rig.beliefs() == [1, 0.913606, 0.666667]
    rig = Rig(model=RATES, input=TIMED).send([reading(None, t - 9000) for t in (0, 10, 3600)])
    assert rig.wait(2).beliefs() == [1, 0.913606, 0.666667]
    assert (
        Rig(model=RATES, decoder=TICK, input='hold = "0s"').send("null").wait(10).beliefs()[1]
        == 0.913606
    )


def test_spellings_of_one_instant():
    spellings = [1700000000, 1700000000000, "2023-11-14T23:13:20+01:00", "2023-11-14 23:13:20"]
    rig = Rig(input=TIMED + 'timezone = "Europe/Berlin"')
    assert times(rig.send(*({"v": "a", "t": each} for each in spellings)).wait(2)) == [0] * 4


def test_local_times_through_the_repeated_hour():
    rig = Rig(input=TIMED + 'timezone = "Europe/Berlin"')
    clock = ["01:50", "02:10", "02:50", "02:10", "02:50", "03:10"]
    found = times(rig.send(*({"v": "a", "t": f"2023-10-29T{each}:00"} for each in clock)).wait(2))
    assert [(each - found[0]) / 60 for each in found] == [0, 20, 60, 80, 120, 140]


def test_slightly_late_readings_are_put_in_order_and_later_ones_counted():
    rig = Rig(input=TIMED).send(reading("a", -10), reading("b", 0)).send(reading("b", -5), at=1.5)
    rig.send(reading("a", -3), at=5).wait(10)
    assert (times(rig), rig.beliefs()) == ([-10, -5, 0], beliefs(*"abb"))
    assert rig.engine.results.trouble["d", "late"] == 1


@pytest.mark.parametrize("ticks", [False, True])
@pytest.mark.parametrize("wrong", [0, 86_400 * 365 * 70, START + 7200])
@pytest.mark.parametrize("position", [0, 2])
def test_a_wild_time_neither_blocks_the_stream_nor_spins_the_clock(ticks, wrong, position):
    rig = Rig(decoder=TICK * ticks, input=TIMED + 'hold = "1m"' * ticks)
    for index in range(8):
        rig.send(
            {"v": "b", "t": wrong} if index == position else reading("a", 10 * index), at=10 * index
        )
    rig.wait(75)
    assert times(rig)[-4:] == [40, 50, 60, 70]
    assert len(times(rig)) <= 10
    assert rig.beliefs()[-1] > 0.9


def test_a_device_whose_clock_is_set_back_is_followed_again():
    rig = Rig(input=TIMED)
    for index in range(6):
        rig.send(reading("a", 100 * index - 3600 * (index >= 2)), at=100 * index)
    assert times(rig.wait(600)) == [0, 100, -3300, -3200, -3100]


def test_queued_readings_land_in_their_own_ticks_after_downtime():
    rig = Rig(decoder=TICK, input=TIMED + 'hold = "15s"').send(reading("a", 0)).wait(15).restart()
    rig.time = 100
    rig.process([], timers=True, expect_old=True)
    rig.send(reading("b", 25), at=100.9).send(reading("a", 61), at=101.8)
    rig.wait(105)
    assert times(rig) == list(range(0, 101, 10))
    assert rig.beliefs() == beliefs("a", "a", "null", "b", "b", "null", "null", "a", *["null"] * 3)


def test_catching_up_is_bounded():
    rig = Rig(decoder=TICK, input='hold = "forever"').send("a").wait(10).restart()
    rig.time = 86_400 * 365
    rig.wait(rig.time + 10)
    assert [(e["episode"], e["step"]) for e in rig.got("estimate")] == [(1, 0), (1, 1), (2, 0)]
    assert rig.path() == {1: ["s0", "s0"]}


def test_our_own_clock_going_back_does_not_stop_the_ticks():
    rig = Rig(decoder=TICK, input='hold = "1m"').send("a").wait(10)
    rig.time = -3605
    rig.process([], timers=True)
    assert times(rig.wait(-3590)) == [0, 10, -3600, -3590]
    assert rig.beliefs() == beliefs(*"aaaa")


def test_ending_uses_what_is_still_waiting_and_stops_the_clock():
    rig = (
        Rig(decoder=TICK, input=TIMED + 'hold = "1m"').send(reading("a", 0), reading("b", 11)).end()
    )
    assert rig.wait(1000).beliefs() == beliefs(*"aab")


def test_an_offline_run_ticks_through_silence_and_ends():
    rig = Rig(decoder=TICK, input='hold = "forever"')
    recording = [
        (START + time, Incoming("s/1", value)) for time, value in [(0, b"a"), (500_000, b"b")]
    ]
    published = [message for messages in rig.engine.run(recording) for message in messages]
    assert [e["step"] for e in payloads(published, "estimate")] == list(range(50_001))
    assert payloads(published, "path")[-1]["reason"] == "ended"


def backtest(arrivals, config=None, model=M, **parts):
    """Each arrival is a time, a topic and a payload."""
    rig = Rig(config, model, **parts)
    recording = [
        (START + time, Incoming(topic, json.dumps(payload).encode()))
        for time, topic, payload in arrivals
    ]
    rig.published = [message for messages in rig.engine.run(recording) for message in messages]
    return rig


def test_an_offline_run_takes_the_ticks_that_wait_for_late_readings():
    arrivals = [(0, "s/1", reading("a", 0)), (10, "s/1", reading("b", 10)), (30, "other", "")]
    rig = backtest(arrivals, decoder=TICK, input=TIMED + 'hold = "1m"')
    assert rig.beliefs()[2:] == [0.213610, 0.133093]


@pytest.mark.parametrize("arrival", [-START, -1e8, 0, 1e8])
def test_a_burst_keeps_its_spacing_whenever_it_arrives(arrival):
    sent = [("a", 0), ("a", 10), ("b", 3600), ("b", 3610), ("a", 7200), ("b", 7220)]
    parts = {"decoder": TICK + NEVER_STALE, "input": TIMED + 'hold = "1m"'}
    rig = backtest([(arrival, "s/1", reading(*each)) for each in sent], **parts)
    paced = backtest([(each[1], "s/1", reading(*each)) for each in sent], **parts)
    assert times(rig) == list(range(0, 7221, 10))
    assert rig.got("estimate") == paced.got("estimate")


@pytest.mark.parametrize("wrong", [0, 4.1e9])
@pytest.mark.parametrize("position", [1, 3, 6])
def test_wild_times_in_a_replay_of_old_readings(wrong, position):
    sent = [reading("a", time - 1e8) for time in range(0, 60, 10)]
    sent[position:position] = [{"v": "a", "t": wrong}, {"v": "a", "t": wrong + 10}]
    rig = Rig(decoder=TICK, input=TIMED + 'hold = "1m"').send(*sent).end()
    assert times(rig) == [time - 1e8 for time in range(0, 60, 10)]


def test_a_wild_first_time_does_not_block_a_replay_of_old_readings():
    rig = Rig(input=TIMED).send({"v": "b", "t": 4.1e9}, reading("a", -1e8))
    rig.send(reading("a", 10 - 1e8), at=5).end()
    assert (times(rig), rig.beliefs()) == ([-1e8, -1e8, 10 - 1e8], beliefs(*"baa"))


def test_a_live_stream_follows_a_replay_of_old_readings_through_a_restart():
    rig = Rig(input=TIMED).send(reading("a", 0)).send(reading("b", -1e8), at=5).restart()
    assert times(rig.send(reading("b", 60 - 1e8)).end()) == [0, -1e8, 60 - 1e8]


@pytest.mark.parametrize("ahead", [120, 250])
@pytest.mark.parametrize("every", [10, 300])
def test_devices_whose_clocks_disagree_do_not_spin_the_ticks(ahead, every):
    model, input = M + M[M.index("[emissions") :].replace(".x", ".y"), TIMED + 'hold = "1h"\n'
    config = config_text(TICK, input) + '[decoders.d.inputs.y]\ntopic = "y/{stream}"\n' + input
    fast = [(time + 1, "s/1", reading("a", time + ahead)) for time in range(0, 1200, every)]
    right = [(time, "y/1", reading("b", time)) for time in range(0, 1201, 10)]
    found = times(backtest(sorted(fast + right), config, model))
    assert found[-110:] == list(range(110, 1201, 10))
    assert len(found) <= 121 + ahead / 10


def test_the_last_reading_before_a_long_gap_is_held_before_the_episode_ends():
    rig = Rig(decoder=TICK + NEVER_STALE, input=TIMED + 'hold = "30s"')
    rig.send(reading("a", -400_010), reading("b", -400_000), reading("a", 0)).end()
    assert rig.beliefs() == beliefs(*"abbbb") + beliefs("a")


def test_an_old_retained_reading_is_not_held_as_if_it_were_new():
    rig = Rig(decoder=TICK, input=TIMED + 'hold = "15s"').send(reading("b", -40), retain=True)
    assert times(rig.wait(2)) == [-40, -30, -20, -10, 0]
    assert rig.beliefs() == beliefs("b", "b", *["null"] * 3)


def test_batches_land_in_their_ticks_if_the_allowance_covers_them():
    sent = [reading("ab"[n % 2], 10 * n) for n in range(18)]
    arrivals = [(10 * n + 50, "s/1", sent[n : n + 6]) for n in range(0, 18, 6)]
    rig = backtest(arrivals, decoder=TICK + '\nlate_allowance = "70s"', input=TIMED + 'hold = "2m"')
    assert rig.beliefs() == beliefs(*"ab" * 9)
