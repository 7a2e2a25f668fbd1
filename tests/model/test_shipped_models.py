import numpy as np
import pytest

from streamhmm import Model
from tests.support.datasets import office, washer_days
from tests.support.needs import ROOT


def test_the_office_model_is_right_on_days_it_has_not_seen():
    days = office("test")
    said = Model.load(ROOT / "config/models/office.toml").filter(days).argmax(axis=1)
    assert (said == days["Occupancy"]).mean() >= 0.977


def thinned_and_held(seconds, watts, truth):
    """Behind a plug that reports changes of 5 W, with each tick taking its highest reading."""
    reported = watts.copy()
    for row in range(1, len(watts)):
        if abs(watts[row] - reported[row - 1]) < 5:
            reported[row] = reported[row - 1]
    ticks = np.arange(seconds[0], seconds[-1], 5)
    latest = np.searchsorted(seconds, ticks, side="right") - 1
    held, sent = reported[latest], np.flatnonzero(np.diff(reported)) + 1
    np.maximum.at(held, np.searchsorted(ticks, seconds[sent]), reported[sent])
    return ticks, held, truth[latest]


@pytest.mark.parametrize("prepare", [lambda *day: day, thinned_and_held], ids=["raw", "held"])
def test_the_washer_model_finds_one_cycle_a_day(prepare):
    model = Model.load(ROOT / "config/models/washer.toml")
    for day in washer_days():
        seconds, watts, truth = prepare(*day)
        said = model.filter(watts).argmax(axis=1)
        assert (said == truth).mean() >= 0.999
        assert np.count_nonzero(np.diff(model.viterbi(watts).states)) == 2
        assert np.count_nonzero(np.diff(said)) == 2
        finished, called = (seconds[np.flatnonzero(each)[-1] + 1] for each in (truth, said))
        assert 0 <= called - finished <= 30
