"""The alert rules and the dashboard, against the daemon's metrics and Prometheus's own tool."""

import json
import re
import subprocess

import pytest
import yaml
from prometheus_client import generate_latest

from streamhmm.config.service import Config
from streamhmm.runner.service_state import ServiceState
from streamhmm.web.metrics import Metrics
from tests.support.engines import Rig
from tests.support.needs import ROOT, program
from tests.support.pages import samples

ALERTS = ROOT / "deploy/monitoring/alerts.yml"
DASHBOARD = ROOT / "deploy/monitoring/dashboard.json"

STARTED = "streamhmm_process_start_time_seconds"

# Two and a half hours of a daemon in good health, a sample a minute.
WELL = {
    'up{job="streamhmm"}': "1x150",
    STARTED: "1x150",
    "streamhmm_healthy": "1x150",
    "streamhmm_ready": "1x150",
    "streamhmm_reload_failed": "0x150",
    "streamhmm_max_streams": "100x150",
    "streamhmm_broker_connections_total": "1x150",
    "streamhmm_broker_dropped_total": "0x150",
    "streamhmm_broker_sessions_lost_total": "0x150",
    "streamhmm_broker_refused_total": "0x150",
    'streamhmm_steps_total{decoder="d"}': "0+100x150",
    'streamhmm_forced_steps_total{decoder="d"}': "0x150",
    'streamhmm_errors_total{decoder="d",kind="invalid"}': "0+1x150",
    'streamhmm_streams{decoder="d",place="memory"}': "50x150",
    'streamhmm_streams{decoder="d",place="store"}': "0x150",
}
FAULTS = {
    "Down": {'up{job="streamhmm"}': "0x150"},
    "CannotWrite": {"streamhmm_healthy": "0x150", "streamhmm_ready": "0x150"},
    "NotConnected": {"streamhmm_ready": "0x150"},
    "Reconnecting": {"streamhmm_broker_connections_total": "1+1x150"},
    "ReadingsDropped": {"streamhmm_broker_dropped_total": "0x145 1x5"},
    "SessionLost": {"streamhmm_broker_sessions_lost_total": "0x145 1x5"},
    "ResultsRefused": {"streamhmm_broker_refused_total": "0x145 1x5"},
    "ReloadFailed": {"streamhmm_reload_failed": "1x150"},
    "Silent": {
        'streamhmm_steps_total{decoder="d"}': "7x150",
        'streamhmm_errors_total{decoder="d",kind="invalid"}': "0x150",
    },
    "Rejecting": {'streamhmm_errors_total{decoder="d",kind="invalid"}': "0+6x150"},
    "ForcingPaths": {'streamhmm_forced_steps_total{decoder="d"}': "0x145 1x5"},
    "NearlyFull": {'streamhmm_streams{decoder="d",place="store"}': "41x150"},
}


def promtool(folder, content, *command):
    (folder / "given.yml").write_text(yaml.safe_dump(content))
    done = subprocess.run(
        [program("promtool"), *command, folder / "given.yml"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def names_in(text):
    return set(re.findall(r"\bstreamhmm_[a-z_]+", text))


def test_every_metric_that_is_named_exists_and_is_documented():
    registry = Metrics(ServiceState(Config.model_construct(), Rig().engine.setup)).registry
    served = {name for name, *_ in samples(generate_latest(registry).decode())}
    named = names_in(ALERTS.read_text() + DASHBOARD.read_text())
    assert len(named) > 15
    assert named <= served
    documented = names_in((ROOT / "docs/deploy.md").read_text())
    assert {name for name in served if "_process_" not in name} <= documented


def case(name, series, at=150):
    """At this minute the named alert fires, and no other."""
    return {
        "interval": "1m",
        "input_series": [{"series": s, "values": v} for s, v in (WELL | series).items()],
        "promql_expr_test": [
            {
                "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                "eval_time": f"{at}m",
                "exp_samples": [{"labels": f'{{alertname="Streamhmm{name}"}}', "value": 1}]
                * bool(name),
            }
        ],
    }


def check(folder, cases):
    promtool(folder, {"rule_files": [str(ALERTS)], "tests": cases}, "test", "rules")


def test_each_fault_raises_its_own_alert_and_no_other(tmp_path):
    rules = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
    assert [rule["alert"] for rule in rules] == [f"Streamhmm{name}" for name in FAULTS]
    check(tmp_path, [case(name, fault) for name, fault in ({"": {}} | FAULTS).items()])


@pytest.mark.parametrize(
    "name", ["ReadingsDropped", "SessionLost", "ResultsRefused", "ForcingPaths"]
)
def test_what_was_counted_between_scrapes_alerts_once(tmp_path, name):
    (counter,) = FAULTS[name]

    def outage(minutes, before, after, started=2):
        """Scrapes return at minute 80."""
        series = {counter: (before, after), STARTED: (1, started)}
        gap = f"x{79 - minutes} stale _x{minutes - 1} "
        return {each: f"{old}{gap}{new}x70" for each, (old, new) in series.items()}

    faults = [
        outage(20, 0, 7),
        outage(70, 0, 7),
        outage(20, 9, 7),
        outage(2, 7, 7),
        outage(70, 3, 7, started=1),  # only Prometheus was away
        {counter: "_x80 7x70", STARTED: "_x80 1x70"},
    ]
    quiet = [outage(20, 0, 0), outage(5, 0, 0), outage(2, 0, 0, started=1)]
    cases = [case(name, fault, 81) for fault in faults] + [case("", fault) for fault in faults]
    cases += [case("", series, 81) for series in quiet]
    # What was counted long ago is no news, after a restart or a gap in the scrapes.
    cases += [case("", outage(10, 7, 0), 81), case("", outage(10, 7, 7, started=1), 81)]
    check(tmp_path, cases)


def test_a_daemon_that_keeps_restarting_alerts_although_its_counters_stand_still(tmp_path):
    check(tmp_path, [case("Reconnecting", {STARTED: "1+60x150"})])


def test_the_dashboards_queries_parse(tmp_path):
    rules = [
        {"record": f"panel{panel['id']}{query['refId']}", "expr": query["expr"]}
        for panel in json.loads(DASHBOARD.read_text().replace("$__rate_interval", "5m"))["panels"]
        for query in panel["targets"]
    ]
    promtool(tmp_path, {"groups": [{"name": "dashboard", "rules": rules}]}, "check", "rules")
