import json

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from streamhmm import Decoder, fit
from streamhmm.model.anomaly import AnomalyAlarm
from tests.support.families import model_of
from tests.support.needs import shared


def step_by_step(rule, surprises):
    score, alarmed, alarms = rule.usual, False, []
    for surprise in surprises:
        score, alarmed = rule.next(score, alarmed, surprise)
        alarms.append(alarmed)
    return np.array(alarms)


def alarms_of(model, readings):
    decoder = Decoder(model)
    return step_by_step(model.anomaly, [decoder.update(each).surprise for each in readings])


def test_the_rule_gives_the_same_all_at_once():
    surprises = np.random.default_rng(0).exponential(1, 5000)
    surprises[[100, 3000]] = 1e9, np.inf
    rule = AnomalyAlarm(threshold=1.5, usual=1.0)
    assert 0.01 < rule.alarms(surprises).mean() < 0.5
    assert (rule.alarms(surprises) == step_by_step(rule, surprises.tolist())).all()


@pytest.mark.parametrize("kind", ["gaussian", "categorical"])
def test_the_stated_rate_holds_on_new_readings(kind):
    true = model_of(kind)
    path, readings = true.sample(20_000, 0)
    model = fit(readings, path, false_alarm_rate=0.02).model
    assert 0.005 < alarms_of(model, true.sample(50_000, 1).observations.tolist()).mean() < 0.03


def test_wandering_readings_get_a_note_and_few_false_alarms():
    random, rates = np.random.default_rng(0), []
    for _ in range(4):
        path = np.repeat(random.integers(0, 2, 200), 60)
        wander = lfilter([1], [1, -0.9], random.normal(0, 0.44, len(path)))
        readings = random.normal(5 * path + wander, 0.5)
        result = fit(readings[:2000], path[:2000], family="gaussian")
        assert any("wander" in note for note in result.notes)
        rates.append(alarms_of(result.model, readings[2000:].tolist()).mean())
    assert np.mean(rates) < 0.006
    assert not fit(random.normal(5 * path, 1)[:2000], path[:2000], family="gaussian").notes


def test_a_shift_raises_the_alarm_and_a_return_clears_it():
    path, readings = model_of("gaussian").sample(5000, 0)
    model = fit(readings, path).model
    alarms = alarms_of(model, [*readings[:200], *(readings[200:250] - 8), *readings[250:500]])
    assert not alarms[:200].any() and alarms[210:250].all() and not alarms[-100:].any()


def test_machine_temperature_gives_what_the_manual_reports():
    folder = shared("data/machine_temperature")
    table = pd.read_csv(next(folder.glob("*.csv")), parse_dates=["timestamp"])
    (windows,) = json.loads((folder / "windows.json").read_text()).values()
    model = fit(table["value"][:2000]).model
    later = table[2000:]
    alarms = alarms_of(model, later["value"].tolist())
    inside = np.array([later["timestamp"].between(*window) for window in windows])
    onsets = np.diff(alarms, prepend=False) & alarms
    episode = np.cumsum(onsets)
    false = onsets.sum() - len(set(episode[alarms & inside.any(axis=0)]))
    assert (inside & alarms).any(axis=1).tolist() == [False, True, False, True]
    assert false == 13
