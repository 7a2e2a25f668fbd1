"""The configs in config/, through `backtest`, on real data."""

import re
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from tests.support.commands import backtest, invoke, recording, shipped, write_config
from tests.support.datasets import OFFICE_INPUTS, office, washer_days
from tests.support.engines import START, joined_path

WASHER = "streamhmm/washer/plug/"


def seconds_of(payloads):
    return np.array([datetime.fromisoformat(payload["time"]).timestamp() for payload in payloads])


def changes(paths):
    (path,) = joined_path(paths).values()
    return np.count_nonzero(np.diff(np.array(path) == "running"))


def plug(seconds, watts, least_change=0):
    """Its messages. Only the first and the last reading are sent whatever they are."""
    told = -np.inf
    for row, (second, power) in enumerate(zip(seconds, watts, strict=True)):
        if abs(power - told) >= least_change or row == len(watts) - 1:
            told = power
            yield second, "zigbee2mqtt/plug", {"power": power, "state": "ON"}


@pytest.mark.parametrize("name", ["four_boxes", "office", "seaweed", "washer"])
def test_it_is_valid(name):
    assert "a valid config" in invoke("check", shipped(f"{name}.toml")).stdout


def test_the_four_boxes_count_a_draw_once():
    draws = enumerate(["red", "red", "white", "white", "red"], 1)
    messages = [(START, "boxes/t/draw", {"colour": c, "draw": n}) for n, c in draws for _ in "12"]
    last = backtest(shipped("four_boxes.toml"), messages)["streamhmm/boxes/t/estimate"][-1]
    assert np.exp(last["log_likelihood"]) == pytest.approx(0.026862016)


def test_four_days_of_a_plug_that_reports_only_changes():
    right, delays, path_changes, state_changes = [], [], 0, 0
    for seconds, watts, truth in washer_days():
        got = backtest(shipped("washer.toml"), plug(seconds, watts, least_change=5))
        began, ended = seconds[truth == 1][[0, -1]]
        estimates, states = got[WASHER + "estimate"], got[WASHER + "state"]
        ticks = seconds_of(estimates)
        running = np.array([estimate["state"] == "running" for estimate in estimates])
        right += list(running == ((ticks >= began) & (ticks <= ended)))
        assert [state["state"] for state in states] == ["idle", "running", "idle"]
        # The filter from the last reading of the wash, and the state from the first quiet one.
        delays.append(ticks[np.flatnonzero(running)[-1] + 1] - ended)
        delays.append(seconds_of(states)[-1] - seconds[seconds > ended][0])
        path_changes += changes(got[WASHER + "path"])
        state_changes += len(states) - 1
    assert np.mean(right) >= 0.999 and len(right) > 4 * 17_000
    assert 0 <= min(delays) <= max(delays) <= 30
    assert path_changes == state_changes == 8


def test_a_raw_day_is_one_cycle():
    seconds, watts, _ = washer_days()[0]
    got = backtest(shipped("washer.toml"), plug(seconds, watts))
    assert changes(got[WASHER + "path"]) == len(got[WASHER + "state"]) - 1 == 2


def test_the_office_on_four_lossy_topics_is_as_good_as_on_one(tmp_path):
    table = office("test")
    seconds = (pd.to_datetime(table["date"]) - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    seconds, truth = np.round(seconds / 60) * 60, table["Occupancy"].to_numpy()
    rows = table[OFFICE_INPUTS].to_dict("records")

    def accuracy(config, messages):
        estimates = backtest(config, messages)["streamhmm/office/lab/estimate"]
        assert seconds_of(estimates).tolist() == seconds.tolist()
        return np.mean([estimate["state"] == "occupied" for estimate in estimates] == truth)

    together = [
        (second, "office/lab/air", {name.lower(): value for name, value in row.items()})
        for second, row in zip(seconds, rows, strict=True)
    ]
    minutes = {"Temperature": 5, "Humidity": 10, "Light": 1, "CO2": 2}
    lost = np.random.default_rng(0).random(len(rows)) < 0.3
    apart = [
        (seconds[row], f"office/lab/{name}", rows[row][name])
        for row in range(len(rows))
        for name, every in minutes.items()
        if row % every == 0 and not (name == "Light" and lost[row])
    ]
    config = '[decoders.office]\nmodel = "model.toml"\ntick = "1m"\n' + "".join(
        f'[decoders.office.inputs.{name}]\ntopic = "office/{{stream}}/{name}"\nhold = "10m"\n'
        for name in minutes
    )
    split = write_config(tmp_path, config=config, model=shipped("models/office.toml").read_text())
    clean, lossy = accuracy(shipped("office.toml"), together), accuracy(split, apart)
    assert clean >= 0.977 and abs(lossy - clean) <= 0.005


def test_a_wash_does_not_end_because_its_gateway_did():
    messages = [*plug([START + 5 * n for n in range(12)], [2000] * 12)]
    messages += [(START + 61, "zigbee2mqtt/bridge/state", {"state": "offline"})]
    got = backtest(shipped("washer.toml"), [*messages, (START + 86_400, "zigbee2mqtt/lamp", {})])
    assert got[WASHER + "availability"] == ["online", "offline"]
    assert [state["state"] for state in got[WASHER + "state"]] == ["running"]


@pytest.mark.parametrize(("watts", "later"), [(2000, []), (0, ["idle"])])
def test_a_plug_that_returns_is_online_before_its_state_changes(watts, later):
    """So Home Assistant sees running before idle, and the documented automation fires."""
    own = "zigbee2mqtt/plug/availability"
    messages = [*plug([START], [2000]), (START + 61, own, "offline"), (START + 7200, own, "online")]
    messages += plug([START + 7201, START + 7300], [watts, watts])
    lines = invoke("backtest", shipped("washer.toml"), "-", input=recording(messages)).stdout
    words = re.findall(r'/(?:availability","payload|state",.*"state)":"(\w+)"', lines)
    assert words == ["online", "running", "offline", "online", *later]
