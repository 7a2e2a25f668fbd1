"""Downtime, drop-outs, clock steps, losses and reloads, against the truth.

SCHEDULES=3000 makes it a long test.
"""

import os

import pytest

from tests.support.home_simulation import HOLD, STALE, TICK, Home, during

SCHEDULES = int(os.environ.get("SCHEDULES", "120"))
PARTS = 4


def evidence(home, plug, time):
    """What the readings that reached us allow to be said of the tick at this time."""
    said = {state for made, state in plug.heard if time - TICK - 1e-5 < made <= time + 1e-5}
    made, state = max(((t, s) for t, s in plug.heard if t <= time + 1e-5), default=(0, None))
    could_have_missed = home.forgotten if plug.qos else home.absences
    is_over = (
        (plug.has_heartbeat and time > made + HOLD + 1e-5)
        or (not plug.has_heartbeat and any(made < start < time for start, _ in plug.drop_outs))
        or any(made < start < time - STALE - 1e-5 for start, _ in could_have_missed)
    )
    # A retained reading that is still the newest after an absence shows that nothing changed.
    is_confirmed = plug.retains and state == plug.state(time) and not during(plug.drop_outs, time)
    return said | ({state} if is_confirmed or not is_over else set())


def is_near_an_absence(home, time):
    return during(
        [(start - TICK, stop + max(HOLD, 2 * TICK)) for start, stop in home.absences], time
    )


def check(home, plug):
    rig, times = home.rig, home.step_times[plug.name]
    paths, states = (rig.got(kind, "default", plug.name) for kind in ("path", "state"))
    firsts, count = {}, 0
    for episode, path in rig.path("default", plug.name).items():
        firsts[episode], count = count, count + len(path)
    assert count == len(times) > 0
    assert times == sorted(times)

    for state in states:
        time = times[firsts[state["episode"]] + state["step"]]
        if state.get("approximate"):
            near = [
                s
                for start, stop in home.absences
                for t, s in plug.heard
                if t <= stop and start - TICK <= time
            ]
            assert is_near_an_absence(home, time)
            assert state["state"] in {*near, *evidence(home, plug, time)}
        else:
            assert state["state"] in evidence(home, plug, time) | retained_at(home, plug, time), (
                state
            )

    for path in paths:
        for segment in path["segments"]:
            first = firsts[path["episode"]]
            for time in (
                []
                if segment.get("approximate")
                else times[first:][segment["start"] : segment["end"]]
            ):
                if segment["state"] not in evidence(home, plug, time) | retained_at(
                    home, plug, time
                ):
                    assert is_held_from_a_backlog(home, plug, time, segment["state"]), (
                        time,
                        segment,
                    )
                is_unheard = (
                    during([(a, b - TICK) for a, b in home.absences], time) and not plug.qos
                )
                assert not is_unheard, (time, segment)

    finished = sum(state["state"] == "idle" for state in states[1:])
    assert finished <= len(plug.cycles)
    if plug.qos and not (plug.drop_outs or home.forgotten):
        assert finished == len(plug.cycles)


def retained_at(home, plug, time):
    """A retained reading has no age, so it counts from our return."""
    if not plug.retains:
        return set()
    lasts = HOLD if plug.has_heartbeat else TICK
    returns = [stop for _, stop in home.absences if stop - 1e-5 <= time <= stop + lasts + 1e-5]
    return {max(each for each in plug.heard if each[0] <= stop)[1] for stop in returns}


def is_held_from_a_backlog(home, plug, time, state):
    """The last reading that waited is held from the time that was guessed for it."""
    returns = [stop for _, stop in home.absences if stop < time <= stop + HOLD]
    return plug.has_heartbeat and any(
        max(e for e in plug.heard if e[0] <= t)[1] == state for t in returns
    )


@pytest.mark.timeout(300 + SCHEDULES)
@pytest.mark.parametrize("part", range(PARTS))
def test_nothing_is_stated_without_evidence_unless_it_is_marked(part):
    for seed in range(part, SCHEDULES, PARTS):
        home = Home(seed)
        assert not home.rig.engine.results.trouble["a", "internal"]
        for plug in home.plugs:
            try:
                check(home, plug)
            except AssertionError as error:
                error.add_note(f"seed {seed}, plug {plug.name}")
                raise
