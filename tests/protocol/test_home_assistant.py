"""Discovery, judged by the rules of Home Assistant's MQTT integration."""

import json
import re
from itertools import product

import pytest
from jinja2 import StrictUndefined
from jinja2.sandbox import ImmutableSandboxedEnvironment
from paho.mqtt.client import topic_matches_sub

from streamhmm.protocol.home_assistant import Discovery
from streamhmm.protocol.messages import Outgoing
from streamhmm.protocol.topics import Topics
from tests.support.brokers import Mosquitto
from tests.support.daemons import Daemon
from tests.support.engines import M, Rig, config_text

ON = "home_assistant = true\nhttp = false"
CONFIG_TOPIC = re.compile(r"homeassistant/sensor/[a-zA-Z0-9_-]+/[a-zA-Z0-9_-]+/config")
JINJA = ImmutableSandboxedEnvironment(undefined=StrictUndefined)


def retained(messages):
    return [m for m in {m.topic: m for m in messages if m.retain}.values() if m.payload]


def sensors(messages):
    """The configs that these messages leave standing, by their names."""
    latest = {m.topic: m.payload for m in messages if m.topic.endswith("/config")}
    assert all(map(CONFIG_TOPIC.fullmatch, latest))
    configs = [json.loads(payload) for payload in latest.values() if payload]
    return {f"{config['device']['name']} {config['name']}": config for config in configs}


def values(sensor, messages):
    """Each change of a sensor's value, which is what the recorder stores."""
    found = []
    for message in messages:
        if topic_matches_sub(sensor["state_topic"], message.topic):
            try:
                variables = {"value_json": json.loads(message.payload)}
            except ValueError:
                variables = {}
            value = JINJA.from_string(sensor["value_template"]).render(variables).strip()
            if value and [value] != found[-1:]:
                found.append(value)
    return found


def test_a_stream_is_a_device_with_an_enum_sensor_and_its_confidence():
    rig = Rig(service=ON).send("a", "b", "b").end()
    state, confidence = map(sensors(rig.published).get, ["d 1 State", "d 1 Confidence"])
    assert (state["device_class"], state["options"]) == ("enum", ["s0", "s1"])
    assert not state.keys() & {"unit_of_measurement", "state_class", "availability_topic"}
    assert state["device"] == confidence["device"]
    assert state["device"]["identifiers"]
    assert state["unique_id"] != confidence["unique_id"]
    assert values(state, rig.published) == ["s0", "s1"]
    assert values(confidence, rig.published) == ["75", "60", "80"]  # 0.727, 0.589, 0.786
    for command in (b"end", b'"end"', b"7"):
        message = Outgoing("streamhmm/d/1/command", command)
        assert values(confidence, [message]) == []


@pytest.mark.parametrize("estimates", ["step", "off"])
def test_what_is_retained_gives_both_sensors_a_value(estimates):
    kept = retained(Rig(service=ON, decoder=f'estimates = "{estimates}"').send("a").published)
    assert [values(sensor, kept) for sensor in sensors(kept).values()] == [["s0"], ["75"]]


def test_a_steady_stream_does_not_flood_the_recorder():
    rig = Rig(service=ON).send(*"a" * 200)
    assert values(sensors(rig.published)["d 1 Confidence"], rig.published) == [
        "75",
        "85",
        "90",
        "95",
    ]


def test_no_two_names_share_a_topic_or_an_id():
    words = ["", "a", "A", "_", "-", "_-", "a_", "_a", "a__a", "a a", "a_20a", "a.a", "é", "state"]
    configs = [
        message
        for prefix, decoder, stream in product(words[1:], words[1:], words)
        for message in Discovery("homeassistant", Topics(prefix)).announce(
            decoder, stream, ["s"], True
        )
    ]
    payloads = [json.loads(config.payload) for config in configs]
    assert all(CONFIG_TOPIC.fullmatch(config.topic) for config in configs)
    assert len({config.topic for config in configs}) == len(configs)
    assert len({payload["unique_id"] for payload in payloads}) == len(configs)
    assert len({payload["device"]["identifiers"][0] for payload in payloads}) == len(configs) / 2


def test_home_assistants_birth_brings_everything_again_also_for_idle_streams():
    rig = Rig(service=ON).send("a").wait(60).restart()
    before, rig.published = retained(rig.published), []
    rig.send("offline", topic="homeassistant/status")
    rig.send("online", topic="homeassistant/status", retain=True)
    assert rig.published == []
    assert rig.send("online", topic="homeassistant/status").published == before


def test_sensors_follow_a_reload():
    rig = Rig(service=ON).send("a").wait(60).restart()
    rig.reload(service=ON, model=M.replace("s1", "other"))
    assert sensors(rig.published)["d 1 State"]["options"] == ["s0", "other"]
    assert sensors(rig.reload().published) == {}
    assert len(sensors(rig.reload(service=ON).published)) == 2


def test_a_daemons_sensors_outlive_faults_and_go_with_their_decoder(tmp_path):
    def newcomer(status):
        """What a Home Assistant that starts now is handed, once the status is as given."""
        broker.client("streamhmm/status").wait_for(lambda got: got and got[-1].payload == status)
        client = broker.client("#")
        client.publish("done", "")
        client.wait_for(lambda got: got and got[-1].topic == "done")
        return client.messages

    def wait_for_sensors(count):
        client = broker.client("#")
        client.wait_for(lambda got: len(sensors(got)) == count and client.on("streamhmm/d/1/state"))

    with Mosquitto() as broker, Daemon(tmp_path, broker.url, service=ON) as daemon:
        broker.client().publish("s/1", "b")
        wait_for_sensors(2)
        daemon.kill()
        state = sensors(newcomer(b"offline"))["d 1 State"]
        topics = [each["topic"] for each in state["availability"]]
        assert topics == ["streamhmm/status", "streamhmm/d/1/availability"]
        assert state["availability_mode"] == "all"

        daemon.start()
        assert values(state, newcomer(b"online")) == ["s1"]
        broker.restart(forget=True)
        wait_for_sensors(2)
        assert values(state, newcomer(b"online")) == ["s1"]

        daemon.stop()
        daemon.write(config_text(service=ON).replace("decoders.d", "decoders.other"))
        watcher = broker.client("homeassistant/#")
        daemon.start()
        watcher.wait_for(lambda got: got and not sensors(got))
        assert sensors(newcomer(b"online")) == {}
