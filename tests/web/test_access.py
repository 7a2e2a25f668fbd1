"""Who gets the page, its data and the metrics."""

from base64 import b64encode

import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from streamhmm.config.service import ServiceConfig
from streamhmm.web.access import Access
from tests.support.brokers import Mosquitto
from tests.support.daemons import Daemon
from tests.support.pages import ANY_PORT, get

TOKEN = "sésame:open"
BASIC = "Basic " + b64encode(f"anyone:{TOKEN}".encode()).decode()


def statuses(loopback, headers, **settings):
    """For the page, and for the metrics."""
    access, found = Access(ServiceConfig(**settings), loopback), []
    for check in (access.check_page, access.check_probe):
        try:
            check(make_mocked_request("GET", "/", headers))
            found.append(200)
        except web.HTTPException as refusal:
            found.append(refusal.status)
    return found


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("127.0.0.1:9108", 200),
        ("[::1]:9108", 200),
        ("LOCALHOST.:80", 200),
        ("pi.example:8443", 200),
        ("other.example", 403),
        ("192.0.2.7:9108", 403),
        ("0.0.0.0:9108", 403),
        ("localhost.other.example", 403),
        ("127.0.0.1.other.example", 403),
        ("[", 403),
        ("", 403),
    ],
)
def test_only_our_own_names_are_answered(host, status):
    assert statuses(True, {"Host": host}, http_hosts=["Pi.example"]) == [status, status]


@pytest.mark.parametrize(
    ("token", "offered", "status"),
    [
        (None, "", 403),
        ("", "Bearer ", 403),
        (TOKEN, "", 401),
        (TOKEN, "Bearer sésame", 401),
        (TOKEN, "Basic é!", 401),
        (TOKEN, f"Bearer {TOKEN}", 200),
        (TOKEN, BASIC, 200),
    ],
)
def test_beyond_loopback_the_page_needs_the_token_and_metrics_do_not(token, offered, status):
    headers = {"Host": "192.0.2.7:9108", "Authorization": offered}
    assert statuses(False, headers, http_token=token) == [status, 200]
    assert statuses(False, headers | {"Host": "other.example"}, http_token=token) == [403, 200]


def test_the_daemon_guards_every_route_and_logs_no_token(tmp_path):
    service = f'{ANY_PORT}\nhttp_token = "hunter2"\nlog_level = "debug"'
    login = {"Authorization": "Bearer hunter2"}
    with Mosquitto() as broker, Daemon(tmp_path, broker.url, service=service) as daemon:
        for path in ("/", "/page.js", "/api/overview", "/api/streams"):
            assert get(daemon, path).status == 401
            assert get(daemon, path, Host="other.example", **login).status == 403
            assert get(daemon, path, "POST", **login).status == 405
            answer = get(daemon, path, **login)
            assert answer.status == 200
            assert "default-src 'none'" in answer.headers["Content-Security-Policy"]
            assert answer.headers["Referrer-Policy"] == "no-referrer"
        assert get(daemon, "/metrics").status == 200
        assert get(daemon, "/api/stream?last=many", **login).status == 400
        assert get(daemon, "/api/stream?name=absent", **login).status == 404
        assert get(daemon, "/", Authorization="Bearer hunter2" + "x" * 9000).status == 400
        assert daemon.stop() == 0
    assert "hunter2" not in daemon.log
