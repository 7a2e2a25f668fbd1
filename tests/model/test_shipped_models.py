import numpy as np

from streamhmm import Model
from tests.support.datasets import office, washer_days
from tests.support.needs import ROOT


def test_the_office_model_is_right_on_days_it_has_not_seen():
    days = office("test")
    said = Model.load(ROOT / "config/models/office.toml").filter(days).argmax(axis=1)
    assert (said == days["Occupancy"]).mean() >= 0.977


def test_the_washer_model_finds_one_cycle_a_day():
    model = Model.load(ROOT / "config/models/washer.toml")
    for seconds, watts, truth in washer_days():
        said = model.filter(watts).argmax(axis=1)
        assert (said == truth).mean() >= 0.999
        assert np.count_nonzero(np.diff(model.viterbi(watts).states)) == 2
        assert np.count_nonzero(np.diff(said)) == 2
        finished, called = (seconds[np.flatnonzero(each)[-1] + 1] for each in (truth, said))
        assert 0 <= called - finished <= 30
