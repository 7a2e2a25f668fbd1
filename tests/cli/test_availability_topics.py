"""The availability topics that `init` finds in a recording."""

import pytest

from streamhmm.training.availability_topics import availability_topics
from streamhmm.training.first_config import pick_inputs
from streamhmm.training.survey import survey
from tests.support.commands import recording
from tests.support.engines import START

UP = {"state": "online"}
OWN, BRIDGE = "zigbee2mqtt/plug/availability", "zigbee2mqtt/bridge/state"

# The input's topic, what else is retained, and the topics that speak for the input.
CASES = [
    ("zigbee2mqtt/plug", {OWN: UP, BRIDGE: UP}, [OWN, BRIDGE]),
    ("zigbee2mqtt/plug", {OWN: "online"}, [OWN, BRIDGE]),
    ("zigbee2mqtt/plug", {BRIDGE: UP, "zigbee2mqtt/gateway/availability": UP}, [OWN, BRIDGE]),
    ("zigbee2mqtt/plug", {}, []),
    ("zigbee2mqtt/{stream}", {BRIDGE: UP}, ["zigbee2mqtt/{stream}/availability", BRIDGE]),
    ("a/z/up/plug", {"a/z/bridge/state": UP}, ["a/z/up/plug/availability", "a/z/bridge/state"]),
    ("zigbee2mqtt/plug", {OWN: "offline", BRIDGE: UP}, [BRIDGE]),
    ("tele/plug/SENSOR", {"tele/plug/LWT": "Online", "tele/lamp/LWT": "Online"}, ["tele/plug/LWT"]),
    (
        "tele/plug/SENSOR",
        {"tele/plug/LWT": "Online", "tele/bridge/LWT": "Online"},
        ["tele/plug/LWT"],
    ),
    ("tele/plug/SENSOR", {"tele/lamp/LWT": "Online"}, []),
    ("ble/plug", {"ble/gateway/status": "online"}, ["ble/gateway/status"]),
    ("ble/plug", {"ble/gateway/status": "online", "ble/gateway": {"power": 1}}, []),
    (
        "omg/{stream}/w",
        {"omg/LWT": "online", "omg/plug/LWT": "online"},
        ["omg/{stream}/LWT", "omg/LWT"],
    ),
    ("home/plug", {"home/status": "offline"}, []),
    ("home/plug", {"home/status": {"printer": "online"}, "home/plug/status": "ready"}, []),
    ("rtl/+/events", {"rtl/plug/availability": "online"}, ["rtl/plug/availability"]),
    ("rtl/+/events", {"rtl/plug/availability": "online", "rtl/pi/availability": "online"}, []),
    ("homie/{stream}/meter/w", {"homie/plug/$state": "ready"}, ["homie/{stream}/$state"]),
    ("shellies/plug/relay", {"shellies/plug/online": "true"}, ["shellies/plug/online"]),
]


@pytest.mark.parametrize(("topic", "retained", "expected"), CASES)
def test_what_speaks_for_an_input(tmp_path, topic, retained, expected):
    device = topic.replace("{stream}", "plug").replace("+", "plug")
    messages = [(START, *each, True) for each in retained.items()]
    messages += [(START + 60 * minute, device, {"power": minute}) for minute in range(5)]
    (tmp_path / "r.jsonl").write_text(recording(messages))
    signals = survey(tmp_path / "r.jsonl", lambda _: None)
    (pick,) = pick_inputs([f"{topic}#power"], signals).values()
    assert availability_topics(pick.topic, pick.signals, signals) == expected
