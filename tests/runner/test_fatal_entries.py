"""No journal entry can kill the daemon twice."""

import ctypes
import faulthandler
import json

import pytest
from structlog.testing import capture_logs

from streamhmm import Model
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


@pytest.mark.parametrize(
    ("decoder", "input", "turn"),
    [
        ("", "", {"absent_since": START}),
        ("", 'inputs.x.time_field = "t"', {}),
        ('tick = "1s"', 'inputs.x.hold = "forever"', {}),
    ],
)
async def test_nor_can_a_reading_that_waits_for_its_step(
    tmp_path, monkeypatch, decoder, input, turn
):
    def evidence(model, values, evidence=Model.evidence):
        if (values == 1).any():
            segfault()
        return evidence(model, values)

    def reading(symbol, after):
        return Incoming("s/1", json.dumps({"v": symbol, "t": START + after}).encode())

    monkeypatch.setattr(Model, "evidence", evidence)
    config = f'{CONFIG}\ninputs.x.field = "v"\n{decoder}\n{input}'
    async with opened(tmp_path, config, M) as (runner, _):
        await runner.commit(entry := Entry([Turn(START + 0.5, [reading("b", 0.5)], **turn)]))
        runner.apply(entry)
        await runner.commit(Entry([Turn(START + 30)]))  # and there it died
    async with opened(tmp_path, config, M) as (runner, _):
        sent = await take(runner, START + 40, reading("a", 40)) + await take(runner, START + 60)
    assert payloads(sent, "state")[-1]["state"] == "s0"
