"""Metrics and health checks, and where they are served."""

import socket
import subprocess

import pytest
from prometheus_client import generate_latest
from structlog.testing import capture_logs

from streamhmm.config.service import Config, ServiceConfig
from streamhmm.runner.service_state import ServiceState
from streamhmm.web.metrics import Metrics
from streamhmm.web.server import http_server
from tests.support.brokers import Mosquitto
from tests.support.daemons import Daemon, eventually
from tests.support.engines import Rig
from tests.support.needs import program
from tests.support.pages import ANY_PORT, get, samples


def test_probes_follow_the_broker_and_metrics_count_what_happened(tmp_path):
    with Mosquitto() as broker:
        broker.stop()
        daemon = Daemon(tmp_path, broker.url, service=ANY_PORT).start(wait=False)
        try:
            daemon.wait_for("no connection")
            assert get(daemon, "/healthz").status == 200
            waiting = get(daemon, "/readyz")
            assert waiting.status == 503
            assert "refused" in waiting.text.lower()
            assert samples(get(daemon, "/metrics").text)["streamhmm_ready",] == 0

            broker.start()
            eventually(lambda: get(daemon, "/readyz").status == 200)
            client = broker.client("streamhmm/d/+/estimate")
            for topic, payload in [("s/one", "a"), ("s/one", "z"), ("s/two", '["a", "b"]')]:
                client.publish(topic, payload)
            client.wait_for(lambda messages: len(messages) == 3)
            text = get(daemon, "/metrics").text
        finally:
            daemon.kill()

    found = samples(text)
    assert found["streamhmm_messages_received_total",] == 3
    assert found["streamhmm_steps_total", "d"] == 3
    assert found["streamhmm_errors_total", "d", "invalid"] == 1
    assert found["streamhmm_errors_total", "d", "late"] == 0
    assert found["streamhmm_streams", "d", "memory"] == 2
    assert all(name.startswith("streamhmm_") and "one" not in labels for name, *labels in found)
    subprocess.run([program("promtool"), "check", "metrics"], input=text.encode(), check=True)


def test_counters_never_fall_when_engines_come_and_go():
    first, second = Rig().send("a", "b"), Rig().send("a")
    service = ServiceState(Config.model_construct(), first.engine.setup)
    metrics, seen = Metrics(service), []
    for engines in ([], [first], [first, second], [second], []):
        service.engines = [rig.engine for rig in engines]
        found = samples(generate_latest(metrics.registry).decode())
        seen.append(
            (found["streamhmm_steps_total", "d"], found["streamhmm_streams", "d", "memory"])
        )
    assert seen == [(0, 0), (2, 1), (3, 2), (3, 1), (3, 0)]


@pytest.fixture
def taken():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def test_a_chosen_address_that_is_taken_is_a_mistake(tmp_path, taken):
    with Mosquitto() as broker:
        daemon = Daemon(tmp_path, broker.url, service=f'http = "{taken}"').start(wait=False)
        assert daemon.process.wait(60) == 2
    assert f"service.http: cannot listen on {taken}: Address already in use" in daemon.log


async def test_the_default_address_being_taken_costs_only_a_warning(taken):
    by_default = ServiceConfig.model_construct(set(), http=taken)
    with capture_logs() as events:
        async with http_server(
            ServiceState(Config.model_construct(service=by_default), Rig().engine.setup)
        ):
            assert [event["log_level"] for event in events] == ["warning"]
    assert taken in events[0]["cause"]
