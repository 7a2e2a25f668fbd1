"""Asking a daemon over HTTP."""

import json
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

ANY_PORT = 'http = "127.0.0.1:0"'


class Answer(NamedTuple):
    status: int
    headers: dict
    text: str

    @property
    def json(self):
        assert self.status == 200, self.text
        return json.loads(self.text)


def port_of(daemon):
    return urlsplit(daemon.wait_for("serving")[0]["url"]).port


def get(daemon, path, method="GET", **headers):
    connection = HTTPConnection("127.0.0.1", port_of(daemon), timeout=30)
    try:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return Answer(response.status, dict(response.headers), response.read().decode())
    finally:
        connection.close()


def samples(text):
    """Each value of a scrape, by its name and the values of its labels."""
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
