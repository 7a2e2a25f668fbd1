"""No journal entry can kill the daemon twice."""

import ctypes
import faulthandler

import pytest
from structlog.testing import capture_logs

from streamhmm.engine.engine import Engine
from streamhmm.ingest.present import Turn
from streamhmm.protocol.messages import Incoming
from streamhmm.runner.journal import Entry
from tests.fixtures.make_store import opened, take
from tests.support.engines import ABB, START, M, payloads

CONFIG = '[decoders.d]\nmodel = "m"\ninputs.x.topic = "s/{stream}"'


def segfault():
    faulthandler.disable()
    ctypes.string_at(0)


def exhaust_memory():
    raise MemoryError


@pytest.mark.parametrize("fault", [segfault, exhaust_memory])
async def test_it_costs_that_batch_once(tmp_path, monkeypatch, fault):
    def process(engine, turn, process=Engine.process):
        if any(message.topic == "s/fatal" for message in turn.messages):
            fault()
        return process(engine, turn)

    monkeypatch.setattr(Engine, "process", process)
    async with opened(tmp_path, CONFIG, M) as (runner, _):
        await take(runner, START, Incoming("s/1", b"a"))
        await runner.commit(Entry([Turn(START, [Incoming("s/fatal", b"a")])]))  # and there it died

    with capture_logs() as events:
        async with opened(tmp_path, CONFIG, M) as (runner, _):
            sent = await take(runner, START, Incoming("s/1", b"b"))
    assert [event["log_level"] for event in events] == ["error"]
    async with opened(tmp_path, CONFIG, M) as (runner, _):
        sent += await take(runner, START, Incoming("s/1", b"b"))
    assert [round(e["probabilities"]["s0"], 6) for e in payloads(sent, "estimate")] == ABB[1:]
