"""Each recipe in docs/devices.md, fed with what its source publishes."""

import json
import math
import re
import tomllib

import pytest

from streamhmm.engine.engine import Engine
from streamhmm.outputs.results import Observer
from streamhmm.protocol.messages import Incoming
from tests.support.engines import setup_of
from tests.support.needs import ROOT

PAGE = (ROOT / "docs/devices.md").read_text()
RECIPES = dict(re.findall(r"^## ([^\n]+).*?```toml\n(.*?)```", PAGE, re.DOTALL | re.MULTILINE))
TEN = 1767607200  # 2026-01-05T10:00:00Z, which is 11:00 in Berlin
RETAINED = True
SWITCH = 'family = "bernoulli"\nprobability = [0.1, 0.9]'
NUMBER = 'family = "gaussian"\nmean = [0, 100]\nstd = [100, 100]'


def tasmota(clock, power):
    return {"Time": f"2026-01-05T{clock}", "ENERGY": {"Total": 3.1, "Power": power}}


def shelly(second, **components):
    return {"src": "plug", "method": "NotifyStatus", "params": {"ts": TEN + second, **components}}


def radio(clock, model="Nexus-TH", **fields):
    return {"time": f"2026-01-05 {clock}", "model": model, **fields}


def uplink(minute, co2, **counter):
    message = {**counter, "decoded_payload": {"co2": co2}}
    return {"received_at": f"2026-01-05T10:{minute:02}:00.123456789Z", "uplink_message": message}


def metric(timestamp, name="env", room="lab", **fields):
    return {"name": name, "tags": {"room": room}, "fields": fields, "timestamp": timestamp}


# Messages by seconds after ten; then each stream's steps, as seconds and the values decoded.
CASES = {
    "Zigbee2MQTT": (
        [
            (0, "zigbee2mqtt/bridge/state", {"state": "online"}, RETAINED),
            (0, "zigbee2mqtt/bridge/devices", [{"occupancy": True}], RETAINED),
            (0, "zigbee2mqtt/hall/availability", {"state": "online"}, RETAINED),
            (1, "zigbee2mqtt/lamp", {"state": "ON"}),
            (1, "zigbee2mqtt/hall", {"occupancy": False, "illuminance": 41}),
            (12, "zigbee2mqtt/hall", {"occupancy": True, "last_seen": (TEN + 12) * 1000}),
            (14, "zigbee2mqtt/hall", {"occupancy": False, "last_seen": "2026-01-05T10:00:14Z"}),
            (15, "zigbee2mqtt/hall", {"occupancy": False, "illuminance": 41, "battery": 90}),
            (16, "zigbee2mqtt/hall/set", {"occupancy": True}),
            (31, "zigbee2mqtt/attic", {"occupancy": True, "illuminance": 3}),
            (35, "zigbee2mqtt/hall/availability", {"state": "offline"}),
            (45, "zigbee2mqtt/lamp", {"state": "OFF"}),
            (55, "zigbee2mqtt/bridge/state", {"state": "offline"}),
            (95, "zigbee2mqtt/bridge/state", {"state": "online"}),
        ],
        {"hall": [(10, 0, 41), (20, 1, 41), (30, 0, 41)], "attic": [(40, 1, 3), (50, 1, 3)]},
    ),
    "Tasmota": (
        [
            (0, "tele/plug/LWT", "Online", RETAINED),
            (1, "tele/plug/SENSOR", tasmota("11:00:01", 12)),
            (2, "tele/plug/STATE", {"Time": "2026-01-05T11:00:02", "POWER": "ON"}),
            (11, "tele/plug/SENSOR", tasmota("11:00:11", None)),
            (16, "tele/plug/SENSOR", tasmota("11:00:16", 300)),
            (23, "tele/plug/LWT", "Offline"),
            (28, "tele/other/LWT", "Online"),
        ],
        {"plug": [(5, 12), (10, 12), (15, None), (20, 300)]},
    ),
    "ESPHome": (
        [
            (1, "node/sensor/power/state", "21.4", RETAINED),
            (1, "node/binary_sensor/door/state", "OFF", RETAINED),
            (1, "node/status", "online", RETAINED),
            (1, "dead/sensor/power/state", "900", RETAINED),
            (1, "dead/status", "offline", RETAINED),
            (1, "streamhmm/status", "online", RETAINED),
            (6, "node/sensor/power/state", "nan"),
            (7, "node/binary_sensor/door/state", "ON"),
            (11, "node/sensor/power/state", "None"),
            (16, "node/status", "offline"),
            (21, "node/debug", "[I][app]: hello"),
        ],
        {
            "node": [(5, 21.4, 0), (10, None, 1), (15, None, 1)],
        },
    ),
    "Shelly, first generation": (
        [
            (1, "shellies/plug-1/online", "true"),
            (1, "shellies/plug-1/relay/0/power", "12.50"),
            (1, "shellies/plug-1/relay/0", "on"),
            (11, "shellies/plug-1/online", "false"),
            (16, "shellies/announce", {"id": "plug-2"}),
        ],
        {"plug-1": [(5, 12.5), (10, 12.5)]},
    ),
    "Shelly, second generation and later": (
        [
            (0, "plug/online", "true", RETAINED),
            (0.1, "plug/events/rpc", shelly(0.1, **{"switch:0": {"id": 0, "apower": 12.5}})),
            (6, "plug/events/rpc", shelly(6, **{"switch:0": {"id": 0, "aenergy": {"total": 1}}})),
            (7, "plug/events/rpc", shelly(7, cloud={"connected": True})),
            (13, "plug/online", "false"),
            (18, "other/online", "true"),
        ],
        {"plug": [(5, 12.5), (10, 12.5)]},
    ),
    "Homie": (
        [
            (0, "homie/plug/$state", "init"),
            (1, "homie/plug/meter/power/$unit", "W"),
            (2, "homie/plug/$state", "ready"),
            (2, "homie/plug/meter/power", "12.5"),
            (6, "homie/plug/$state", "sleeping"),
            (13, "homie/plug/$state", "lost"),
            (28, "homie/other/$state", "ready"),
        ],
        {"plug": [(5, 12.5), (10, 12.5)]},
    ),
    "Victron": (
        [
            (1, "N/c0619ab12345/pvinverter/20/Ac/Power", {"value": 936}),
            (1, "N/c0619ab12345/pvinverter/20/Ac/L2/Power", {"value": None}),
            (11, "N/c0619ab12345/pvinverter/20/Ac/Power", ""),
            (200, "N/c0619ab12345/full_publish_completed", {"value": TEN + 200}),
        ],
        {"20": [(5, 936), (10, 936), *((second, None) for second in range(15, 70, 5))]},
    ),
    "Home Assistant statestream": (
        [
            (1, "ha/sensor/washer_power/state", "21.4", RETAINED),
            (1, "ha/binary_sensor/washer_door/state", "on", RETAINED),
            (11, "ha/sensor/washer_power/state", "unavailable"),
            (16, "ha/binary_sensor/washer_door/state", "unknown"),
            (21, "ha/sensor/washer_power/last_changed", "2026-01-05T10:00:11+00:00"),
        ],
        {"default": [(5, 21.4, 1), (10, 21.4, 1), (15, None, 1), (20, None, None)]},
    ),
    "rtl_433": (
        [
            (1, "rtl_433/pi/events", radio("11:00:01", id=7, temperature_C=4.1)),
            (1, "rtl_433/attic/events", radio("11:00:01", id=7, temperature_C=4.1)),
            (2, "rtl_433/pi/events", radio("11:00:02", "Toyota", id="f1a2", temperature_C=30)),
            (3, "rtl_433/pi/events", radio("11:00:03", id=8, temperature_C=-18)),
            (70, "rtl_433/pi/events", radio("11:01:10", id=7, temperature_C=204.7)),
            (125, "rtl_433/pi/events", radio("11:02:05", "Doorbell", id=1)),
        ],
        {"7": [(60, 4.1), (120, None)], "8": [(60, -18), (120, -18)]},
    ),
    "The Things Stack": (
        [
            (1, "v3/app@ttn/devices/d1/up", uplink(0, 612, f_cnt=9)),
            (9, "v3/app@ttn/devices/d1/up", uplink(0, 612, f_cnt=9)),
            (601, "v3/app@ttn/devices/d1/up", uplink(10, 640, f_cnt=11)),
            (900, "v3/app@ttn/devices/d1/join", {"join_accept": {}}),
            (1201, "v3/app@ttn/devices/d1/up", uplink(20, 700)),
            (1801, "v3/app@ttn/devices/d1/up", uplink(30, 710, f_cnt=1)),
            (1900, "v3/app@ttn/devices/d1/up", {"uplink_message": {"f_cnt": 2}}),
        ],
        {"d1": [(0.123, 612), (600.123, 640), (1200.123, 700), (1800.123, 710)]},
    ),
    "Telegraf": (
        [
            (10, "telegraf/host/env", metric(TEN, co2=612)),
            (20, "telegraf/host/env", metric((TEN + 10) * 10**9, co2=620)),
            (20, "telegraf/host/cpu", metric(TEN + 10, "cpu", usage_idle=99)),
        ],
        {"host": [(0, 612), (10, 620)]},
    ),
    "Telegraf, in batches": (
        [
            (
                30,
                "telegraf/host",
                {
                    "metrics": [
                        metric(TEN + 10, co2=620),
                        metric(TEN, co2=612),
                        metric(TEN, "outdoors", co2=420),
                        {"name": "cpu", "tags": {}, "fields": {"idle": 99}, "timestamp": TEN},
                        metric(TEN, room="hall", co2=500),
                    ]
                },
            )
        ],
        {"lab": [(0, 612), (10, 620)], "hall": [(0, 500)]},
    ),
}


class Steps(Observer):
    def __init__(self):
        self.by_stream = {}

    def stepped(self, decoder, rows, filtered):
        names = [s.name for s, n in zip(rows.streams, rows.counts, strict=True) for _ in range(n)]
        for name, time, values in zip(names, rows.times, rows.values.tolist(), strict=True):
            values = [None if math.isnan(value) else value for value in values]
            self.by_stream.setdefault(name, []).append((round(float(time) - TEN, 3), *values))


@pytest.mark.parametrize("source", RECIPES)
def test_recipe(source):
    (decoder,) = tomllib.loads(RECIPES[source])["decoders"].values()
    model = 'states = ["low", "high"]\ntransitions = [[0.9, 0.1], [0.1, 0.9]]\n' + "".join(
        f"[emissions.{name}]\n{SWITCH if name in ('occupancy', 'door') else NUMBER}\n"
        for name in decoder["inputs"]
    )
    engine, steps = Engine(setup_of(RECIPES[source], model)), Steps()
    engine.results.observers.append(steps)
    messages, expected = CASES[source]
    recording = [
        (TEN + at, Incoming(topic, (p if isinstance(p, str) else json.dumps(p)).encode(), *flags))
        for at, topic, p, *flags in messages
    ]
    published = [message for batch in engine.run(recording) for message in batch]
    assert [message.payload for message in published if message.topic.endswith("errors")] == []
    assert steps.by_stream == expected
