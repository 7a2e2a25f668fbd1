import random
import subprocess

import pytest

from streamhmm.times import format_time
from tests.support.brokers import Mosquitto
from tests.support.commands import (
    backtest,
    invoke,
    recording,
    refusal,
    running,
    shipped,
    write_config,
)
from tests.support.daemons import Daemon
from tests.support.engines import START, joined_path
from tests.support.needs import program


def traffic(timed):
    chance = random.Random(1)
    for index in range(300):
        value = chance.choice(['"a"', '"a"', '"b"', '"b"', "null"]) if index != 9 else '"z"'
        time = f', "t": {START + 7 * index}' * timed
        yield f"s/{index % 3}", f'{{"v": {value}{time}}}'
    for stream in range(3):
        yield f"streamhmm/d/{stream}/command", "end"


@pytest.mark.parametrize("timed", [False, True], ids=["a step a reading", "on a clock"])
def test_it_gives_what_the_live_daemon_gave(tmp_path, timed):
    settings = {
        "decoder": 'tick = "10s"\nlate_allowance = "1m"' * timed,
        "input": 'field = "v"\n' + 'time_field = "t"\nhold = "15s"' * timed,
    }
    with Mosquitto() as broker, Daemon(tmp_path, broker.url, **settings) as daemon:
        user = broker.client("streamhmm/d/#")
        with running(tmp_path, "record", daemon.config, "--count", 303) as record:
            record.wait_for("listening")
            for topic, payload in traffic(timed):
                user.publish(topic, payload)
            assert record.finish() == 0
        user.wait_for(lambda got: sum(b'"ended"' in m.payload for m in got) == 3)
        # The daemon still holds its state_dir and its client id.
        offline = backtest(daemon.config, record.stdout)

    def comparable(payloads):
        return [payload if timed else payload | {"time": None} for payload in payloads]

    for stream in range(3):
        topics = [f"streamhmm/d/{stream}/{kind}" for kind in ("estimate", "state", "path")]
        estimates, states, paths = ([m.json for m in user.on(topic)] for topic in topics)
        assert len(estimates) >= 99
        assert comparable(offline[topics[0]]) == comparable(estimates)
        assert comparable(offline[topics[1]]) == comparable(states)
        assert joined_path(offline[topics[2]]) == joined_path(paths)


@pytest.mark.parametrize("form", ["%j", "%J"])
def test_a_recording_by_mosquitto_sub(tmp_path, form):
    with Mosquitto() as broker:
        broker.client().publish("s/1", '{"v": ["a", "b", "b"]}', retain=True)
        flags = ["-h", "127.0.0.1", "-p", str(broker.port), "-t", "s/#", "-C", "1", "-F", form]
        text = subprocess.check_output([program("mosquitto_sub"), *flags], text=True, timeout=30)
    last = backtest(write_config(tmp_path, input='field = "v"'), text)["streamhmm/d/1/estimate"][-1]
    assert last["log_likelihood"] == pytest.approx(-2.445301, abs=1e-6)


def test_trouble_is_summed_up_and_nothing_is_written(tmp_path):
    config = write_config(tmp_path, service="home_assistant = true")
    text = recording([(START, "s/1", "a")] + [(START + 1, "s/\x1b", "z")] * 200)
    result = invoke("backtest", config, "-", input=text)
    assert result.stderr.splitlines() == [
        "standard input: 201 messages",
        "  d: 1 step in 1 stream",
        "    errors of kind invalid: 200; the first, on 's/\\x1b': "
        "unknown symbol 'z'; expected one of a, b",
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.toml", "service.toml"]


def test_mistakes(tmp_path):
    config = write_config(tmp_path)
    assert "holds no messages" in refusal("backtest", config, "-", input="")
    assert "line 1" in refusal("backtest", config, "-", input="x\na\n")
    said = invoke("backtest", config, "-", input=recording([(START, "t/1", "a")])).stderr
    assert "its topics (s/{stream}): the recording starts with 't/1'" in said


def test_an_input_that_never_had_a_value_is_named():
    text = recording([(START, "office/lab/air", {"temperature": 21, "humidity": 27, "CO2": 600})])
    said = invoke("backtest", shipped("office.toml"), "-", input=text).stderr
    assert "no value ever came for Light, CO2;" in said


def test_streams_that_went_offline_are_summed_up(tmp_path):
    config = write_config(tmp_path, input='availability_topic = "gateway"')
    messages = [(START, "s/1", "a"), (START, "s/2", "a"), (START + 5, "gateway", "offline")]
    assert backtest(config, messages)["streamhmm/d/1/availability"] == ["online", "offline"]
    said = invoke("backtest", config, "-", input=recording(messages)).stderr
    assert f"went offline: 2; the first, '1', by {format_time(START + 5)}" in said
