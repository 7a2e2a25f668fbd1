import json
import os
import re
import shlex
import signal

import numpy as np

from tests.support.brokers import Mosquitto
from tests.support.commands import running
from tests.support.daemons import eventually
from tests.support.needs import ROOT

PAGES_BROKER = "mqtt://127.0.0.1:1883"
PLUG, STATE = "zigbee2mqtt/washer", "streamhmm/washer/default/state"


def test_the_pages_own_commands_lead_to_a_live_state(tmp_path):
    lines = re.findall(r"^\$ streamhmm (.*)", (ROOT / "docs/tutorial.md").read_text(), re.MULTILINE)
    assert [PAGES_BROKER in line for line in lines] == [True, True, False, False]
    watts = np.random.default_rng(0).normal(np.tile(np.repeat([2, 400], 25), 4), 1).tolist()
    options = {"cwd": tmp_path, "env": os.environ | {"STREAMHMM_SERVICE__HTTP": "false"}}

    with Mosquitto() as broker, broker.client("streamhmm/#") as plug:

        def step(number):
            words = shlex.split(lines[number].replace(PAGES_BROKER, broker.url))
            return running(tmp_path / str(number), *words, **options)

        def report(number, power):
            plug.publish(
                PLUG, json.dumps({"power": power, "last_seen": 1_767_600_000 + 5 * number})
            )

        with step(0) as record:
            record.wait_for("listening")
            for number, power in enumerate(watts):
                report(number, power)
            eventually(lambda: (tmp_path / "traffic.jsonl").read_text().count("\n") == len(watts))
            assert record.finish(signal.SIGINT) == 0
        with step(1) as init:
            assert init.finish() == 0, init.stderr
        assert broker.url in (tmp_path / "streamhmm.toml").read_text()

        with step(2), step(3) as watch:
            plug.wait_for(lambda _: plug.on("streamhmm/status"), timeout=120)
            for number, (power, state) in enumerate([(2, "idle"), (400, "running")], len(watts)):
                report(number, power)
                watch.wait_for(state)
            plug.wait_for(lambda _: len(plug.on(STATE)) == 2)
        assert [message.json["state"] for message in plug.on(STATE)] == ["idle", "running"]
