"""Smoothing, forecasts, the anomaly alarm and background learning, through the real daemon."""

import json
import re
import tomllib

import pytest
from numpy.testing import assert_allclose

from streamhmm import Model, fit
from tests.support.brokers import Mosquitto
from tests.support.daemons import Daemon, wait_for
from tests.support.engines import GAUSSIANS, M, payloads

LEARN = 'learn = { candidate = "new/candidate.toml", every = "100ms" }'
RUNNING = Model.from_table(tomllib.loads(GAUSSIANS))
DRIFTED = Model.gaussian([0.5, 0.5], [[0.97, 0.03], [0.05, 0.95]], [1, 12], [1, 2])


@pytest.fixture
def broker():
    with Mosquitto() as running:
        yield running


@pytest.mark.parametrize("by_reload", [False, True])
def test_a_candidate_is_written_and_the_running_model_stays(tmp_path, broker, by_reload):
    client, settings = broker.client("streamhmm/d/1/estimate"), 'estimates = "message"\n'
    readings = DRIFTED.sample(4000, 0).observations.round(2).tolist()
    first = settings if by_reload else settings + LEARN
    with Daemon(tmp_path, broker.url, model=GAUSSIANS, decoder=first) as daemon:
        if by_reload:
            daemon.write(model=GAUSSIANS, decoder=settings + LEARN)
            daemon.reload()
        client.publish("s/1", json.dumps(readings))
        (event,) = daemon.wait_for("wrote a candidate")
        client.publish("s/1", "1.5")
        latest = wait_for(client, "estimate", 2)[-1]
        assert daemon.stop() == 0

    assert latest["log_likelihood"] == pytest.approx(RUNNING.log_likelihood([*readings, 1.5]))
    assert (tmp_path / "model.toml").read_text() == GAUSSIANS
    path = tmp_path / "new/candidate.toml"
    candidate = Model.load(path)
    assert_allclose(candidate.emissions["x"].mean, [1, 12], atol=0.15)
    stated = dict(re.findall(r"^# (\w+) = (\S+)$", path.read_text(), re.MULTILINE))
    for key, model in (("log_likelihood", candidate), ("running_log_likelihood", RUNNING)):
        truth = model.log_likelihood(readings[-1000:]) / 1000
        assert [float(stated[key]), event[key]] == pytest.approx([truth] * 2, abs=1e-4)


def test_a_candidate_that_cannot_be_written_costs_only_a_log_line(tmp_path, broker):
    client = broker.client("streamhmm/d/1/estimate")
    (tmp_path / "new").write_text("a file, where a folder is needed")
    with Daemon(tmp_path, broker.url, decoder=f'estimates = "message"\n{LEARN}') as daemon:
        client.publish("s/1", json.dumps(["a", "b"] * 100))
        assert "new" in daemon.wait_for("no candidate")[0]["cause"]
        (tmp_path / "new").unlink()
        client.publish("s/1", json.dumps(["a", "b"] * 100))
        daemon.wait_for("wrote a candidate")
        assert wait_for(client, "estimate", 2)[-1]["step"] == 399


def test_estimates_carry_smoothed_states_and_forecasts(tmp_path, broker):
    client, model = broker.client("streamhmm/#"), Model.from_table(tomllib.loads(M))
    readings = list("abbabaab")
    with Daemon(tmp_path, broker.url, decoder="smoothing_lag = 3\nforecast = [1, 2]"):
        for reading in readings:
            client.publish("s/1", reading)
        estimates = wait_for(client, "estimate", len(readings))
    ahead = {steps: each["s0"] for steps, each in estimates[0]["forecast"].items()}
    assert ahead == pytest.approx({"1": 0.709091, "2": 0.696364}, abs=1e-6)
    for step, estimate in enumerate(estimates[3:]):
        smoothed = estimate["smoothed"]
        assert smoothed["step"] == step
        assert_allclose(
            [*smoothed["probabilities"].values()], model.smooth(readings[: step + 4])[step]
        )


def test_a_fitted_threshold_raises_and_clears_the_anomaly_topic(tmp_path, broker):
    path, readings = RUNNING.sample(3000, 0)
    fit({"x": readings}, path).model.save(tmp_path / "fitted.toml")
    client, model = broker.client("streamhmm/d/1/anomaly"), (tmp_path / "fitted.toml").read_text()
    with Daemon(tmp_path, broker.url, model=model):
        client.publish("s/1", json.dumps([0.5] * 200 + [5.0] * 50 + [0.5] * 200))
        client.wait_for(lambda got: any(m["step"] > 250 for m in payloads(got, "anomaly")))
    *before, raised, cleared = payloads(client.messages, "anomaly")
    assert not any(each["anomalous"] for each in (*before, cleared))
    assert raised["anomalous"] and 200 <= raised["step"] < 210
