import json
import tomllib

import numpy as np
import pytest

from streamhmm import Model
from tests.support.commands import backtest, invoke, recording, refusal, shipped
from tests.support.datasets import OFFICE_INPUTS, washer_days
from tests.support.needs import shared

T0 = 1_767_600_000  # 2026-01-05T08:00:00Z
PATH = np.tile(np.repeat([0, 1], 30), 5)
POWER = np.random.default_rng(0).normal(10 + 90 * PATH, 3).round(1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = (f"{T0 + 10 * at},{POWER[at]},{['idle', 'busy'][PATH[at]]}\n" for at in range(300))
    (tmp_path / "t.csv").write_text("time,power,truth\n" + "".join(rows))
    return tmp_path


def succeed(*arguments, input=None):
    result = invoke(*arguments, input=input)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def summary(*arguments):
    return json.loads(succeed(*arguments, "--json"))


def test_earthquakes():
    table = shared("data/earthquakes/earthquakes.csv")
    result = summary("fit", table, "--inputs", "count", "--states", 3, "-o", "m.toml")
    assert result["log_likelihood"] == pytest.approx(-328.5275, abs=0.1)
    assert Model.load("m.toml").states == ("s0", "s1", "s2")


def test_the_office_is_fitted_and_evaluated():
    training, test = (shared(f"data/occupancy/data{part}.txt") for part in ("training", "test"))
    label = "--label", "Occupancy"
    said = succeed("fit", training, "--inputs", ",".join(OFFICE_INPUTS), *label, "-o", "m.toml")
    assert "tied covariance" in said
    assert summary("evaluate", "m.toml", test, *label)["filter"]["accuracy"] >= 0.978
    assert "recall of occupied" in succeed("evaluate", shipped("models/office.toml"), test, *label)


def test_without_a_destination_the_model_is_printed(folder):
    text = succeed("fit", "-", "--label", "truth", input=(folder / "t.csv").read_text())
    table = tomllib.loads(text)
    assert table["emissions"]["power"]["mean"] == pytest.approx({"busy": 100, "idle": 10}, abs=1)


def test_files_and_streams_are_sequences_and_empty_labels_are_unknown(folder):
    rows = "a,1,x\nb,9,y\na,2,\nb,8,y\na,1,x\n"
    (folder / "s.csv").write_text("stream,v,truth\n" + rows)
    result = summary("fit", "s.csv", "s.csv", "--label", "truth", "-o", "m.toml")
    assert (result["steps"], result["sequences"], result["labelled_steps"]) == (10, 4, 8)
    assert Model.load("m.toml").transitions.diagonal().min() > 0.95


def test_a_state_takes_its_labels_commonest_spelling(folder):
    (folder / "s.csv").write_text("v,truth\n1,IDLE\n2, idle \n1,idle\n9,Busy\n")
    assert summary("fit", "s.csv", "--label", "truth")["states"] == ["Busy", "idle"]


def test_words_and_switches_become_symbols_and_bernoulli(folder):
    rows = "rain,ON,1,a\nnone,off,2.5,b\nRain,on,,a\nNA,OFF,3.5,b\n"
    (folder / "s.csv").write_text("sky,door,v,truth\n" + rows * 5)
    succeed("fit", "s.csv", "--inputs", "sky,door,v", "--label", "truth", "-o", "m.toml")
    model = Model.load("m.toml")
    assert model.inputs["sky"].symbols == ("none", "rain")
    assert model.emissions["door"].family == "bernoulli"
    assert summary("evaluate", "m.toml", "s.csv", "--label", "truth")["path"]["accuracy"] == 1


def test_a_start_is_improved(folder):
    Model.gaussian([1, 0], [[0.5, 0.5], [0.5, 0.5]], [0, 50], [30, 30]).save("start.toml")
    succeed("fit", "t.csv", "--start", "start.toml", "--input", "value=power", "-o", "m.toml")
    assert Model.load("m.toml").emissions["value"].mean == pytest.approx([10, 100], abs=1)


@pytest.mark.parametrize(
    ("ranges", "flags", "labelled"),
    [
        ("start,end,state\n08:00:00,08:05:00,idle\n08:05:00,08:09:50,busy\n", [], 60),
        ("Label;From;To\nbusy;08:05:00;08:09:50\n", ["--otherwise", "idle"], 300),
        ("time,state\n08:40:00,idle\n08:45:00,busy\n", [], 60),
    ],
)
def test_labels_may_be_time_ranges(folder, ranges, flags, labelled):
    (folder / "l.csv").write_text(ranges.replace("08:", "2026-01-05 08:"))
    flags = ["--labels", "l.csv", "--timezone", "UTC", *flags]
    result = summary("fit", "t.csv", "--inputs", "power", *flags, "-o", "m.toml")
    assert (result["states"], result["labelled_steps"]) == (["busy", "idle"], labelled)
    assert summary("evaluate", "m.toml", "t.csv", *flags)["steps"] == labelled


@pytest.mark.parametrize(
    ("ranges", "words"),
    [
        (f"start,end,state\n{T0 + 9},{T0},a\n", "l.csv: line 2: ends before it starts"),
        (f"start,end,state\n{T0},{T0 + 99},a\n{T0 + 50},{T0 + 200},b\n", "line 3: 'b' overlaps"),
        (f"start,end,state\n{T0 - 99},{T0 - 9},a\n", "no range covers any reading"),
        (f"start,end,state\n{T0},{T0 + 99},\n{T0},{T0},a\n", "names no state"),
        ("start,end,state\n46037.3,46037.4,a\n", "Excel's days; write it as 2026-01-05 08:00"),
        (f"start,finnish,state\n{T0},{T0 + 99},a\n", "has no column 'end'"),
    ],
)
def test_wrong_ranges_are_refused(folder, ranges, words):
    (folder / "l.csv").write_text(ranges)
    assert words in refusal("fit", "t.csv", "--inputs", "power", "--labels", "l.csv")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "choose columns with --inputs"),
        (["--inputs", "powr"], "did you mean 'power'"),
        (["--inputs", "power,truth", "--label", "truth"], "both the label and an input"),
        (["--inputs", "power", "-o", "t.csv"], "is also an input"),
        (["--inputs", "power", "--states", "0"], "from 1 to 256"),
        (["--inputs", "power", "--false-alarm-rate", "0"], "false_alarm_rate"),
        (["--inputs", "power", "--config", "c.toml"], "is not a recording"),
    ],
)
def test_a_mistake_is_named(flags, words):
    assert words in refusal("fit", "t.csv", *flags)


def test_a_table_with_its_newest_row_first_is_refused(folder):
    header, *rows = (folder / "t.csv").read_text().splitlines(keepends=True)
    (folder / "t.csv").write_text(header + "".join(reversed(rows)))
    assert "oldest first" in refusal("fit", "t.csv", "--inputs", "power")


CONFIG = """
[decoders.room]
model = "models/room.toml"
tick = "10s"
[decoders.room.inputs.power]
topic = "{stream}/plug"
field = "w"
hold = "forever"
[decoders.room.inputs.motion]
topic = "{stream}/motion"
hold = "forever"
[decoders.room.inputs.mode]
topic = "{stream}/mode"
hold = "forever"
"""


def test_a_recording_is_fitted_on_the_decoders_own_ticks(folder):
    messages = [(T0, "a/mode", "eco"), (T0, "a/motion", "OFF")]
    for start in range(T0, T0 + 6000, 600):
        messages += [(start, "a/plug", {"w": 2}), (start + 300, "a/plug", {"w": 900})]
        # A pulse between two ticks, which only the aggregate of a switch keeps.
        messages += [(start + 301, "a/motion", "ON"), (start + 302, "a/motion", "OFF")]
    messages += [(T0 + 5990, "a/mode", "boost"), (T0 + 5990, "a/plug", "{")]
    (folder / "r.jsonl").write_text(recording(messages))
    (folder / "c.toml").write_text(CONFIG)
    assert "is a recording, so give --config" in refusal("fit", "r.jsonl")

    result = invoke("fit", "r.jsonl", "--config", "c.toml", "--states", "idle,busy", "--json")
    assert json.loads(result.stdout)["steps"] == 600 and "not valid JSON" in result.stderr
    model = Model.load("models/room.toml")
    assert model.transitions[0, 1] == pytest.approx(1 / 30, rel=0.05)
    assert model.emissions["motion"].probability[1] == pytest.approx(1 / 30, rel=0.1)
    assert model.inputs["mode"].symbols == ("boost", "eco")

    ranges = "".join(f"{at + 300},{at + 599},busy\n" for at in range(T0, T0 + 6000, 600))
    (folder / "l.csv").write_text("start,end,state\n" + ranges)
    scores = summary(
        "evaluate", "models/room.toml", "r.jsonl", "--config", "c.toml", "--labels", "l.csv"
    )
    assert (scores["steps"], scores["filter"]["accuracy"]) == (600, 1)


def steady(topic, every, payload):
    return [(T0 + every * at, topic, payload(at)) for at in range(300)]


def initialised(folder, messages, *flags, input=None):
    (folder / "r.jsonl").write_text(recording(sorted(messages, key=lambda each: each[0])))
    said = succeed("init", "r.jsonl", *flags, input=input)
    (decoder,) = tomllib.loads((folder / "streamhmm.toml").read_text())["decoders"].values()
    succeed("check", "streamhmm.toml")
    return decoder, said


def test_init_asks_and_gives_a_steady_sensor_a_step_for_each_message(folder):
    messages = steady(
        "tele/plug/SENSOR", 10, lambda at: {"ts": T0 + 10 * at, "ENERGY": {"Power": POWER[at]}}
    )
    decoder, said = initialised(
        folder, [*messages, (T0, "tele/plug/LWT", "Online")], input="2\nidle,busy\n"
    )
    assert "2  tele/plug/SENSOR#ENERGY.Power" in said and "#ts" not in said
    assert decoder == {
        "model": "streamhmm.model.toml",
        "inputs": {
            "Power": {
                "topic": "tele/plug/SENSOR",
                "field": "ENERGY.Power",
                "time_field": "ts",
                "availability_topic": ["tele/plug/LWT"],
            }
        },
    }
    states = backtest("streamhmm.toml", messages)["streamhmm/Power/default/state"]
    assert [each["state"] for each in states] == ["idle", "busy"] * 5


def test_init_puts_sensors_that_report_apart_on_a_clock(folder):
    messages = (
        steady("a/power/state", 10, lambda at: POWER[at])
        + steady("a/co2/state", 60, lambda at: 400 + at % 7)[:50]
    )
    decoder, _ = initialised(
        folder, messages, "--pick", "{stream}/power/state", "--pick", "air={stream}/co2/state"
    )
    holds = {name: each["hold"] for name, each in decoder["inputs"].items()}
    assert (decoder["tick"], holds) == ("10s", {"power": "30s", "air": "5m"})


def test_init_tells_apart_devices_that_share_a_topic(folder):
    messages = [
        (T0 + 10 * at + device, "rtl_433/pi/events", {"id": device, "watts": POWER[at - shift]})
        for at in range(300)
        for device, shift in ((7, 0), (8, 30))
    ]
    decoder, said = initialised(folder, messages, "--pick", "watts", "--states", "idle,busy")
    assert decoder["inputs"]["watts"]["stream_field"] == "id" and "tick" not in decoder
    assert "sequences: 2" in said
    states = backtest("streamhmm.toml", messages)["streamhmm/watts/8/state"]
    assert [each["state"] for each in states] == ["busy", "idle"] * 5


@pytest.mark.parametrize("number", [lambda at: 7, lambda at: at, lambda at: at % 256])
def test_init_takes_no_lone_device_or_counter_for_streams(folder, number):
    messages = [(T0 + at, "t", {"id": number(at), "w": POWER[at % 300]}) for at in range(900)]
    assert "stream_field" not in initialised(folder, messages, "--pick", "w")[0]["inputs"]["w"]


def test_init_holds_a_plug_that_reports_only_changes(folder):
    messages = [(washer_days()[1][0][0], "zigbee2mqtt/washer/availability", {"state": "online"})]
    for seconds, watts, _ in washer_days()[1:3]:
        said = np.inf
        for time, power in zip(seconds.tolist(), watts.tolist(), strict=True):
            if abs(power - said) >= 5:
                messages.append((time, "zigbee2mqtt/washer", {"power": (said := power)}))
    flags = "--pick", "power", "--name", "washer", "--states", "idle,running"
    decoder, _ = initialised(folder, messages, *flags)
    assert (decoder["tick"], decoder["inputs"]["power"]["hold"]) == ("5s", "forever")
    assert decoder["inputs"]["power"]["availability_topic"] == [
        "zigbee2mqtt/washer/availability",
        "zigbee2mqtt/bridge/state",
    ]
    paths = backtest("streamhmm.toml", messages)["streamhmm/washer/default/path"]
    states = [segment["state"] == "running" for each in paths for segment in each["segments"]]
    assert np.count_nonzero(np.diff(states, append=False)) == 4


def test_init_overwrites_nothing_unasked(folder):
    messages = steady("plug", 10, lambda at: POWER[at])
    initialised(folder, messages, "--pick", "plug")
    (folder / "streamhmm.toml").write_text("mine")
    assert "already exists" in refusal("init", "r.jsonl", "--pick", "plug")
    assert "plug" in succeed("init", "r.jsonl", "--list")
    assert "did you mean 'plug'" in refusal("init", "r.jsonl", "--pick", "plog", "--force")
    assert "give --pick" in refusal("init", "r.jsonl", "--force", input="")
    assert (folder / "streamhmm.toml").read_text() == "mine"
    initialised(folder, messages, "--pick", "1", "--force")


def test_init_gives_a_decoder_without_a_tick_its_gateway(folder):
    messages = [(T0, "home/status", "online", True), *steady("home/plug", 10, lambda at: POWER[at])]
    decoder, _ = initialised(folder, messages, "--pick", "home/plug")
    assert "tick" not in decoder
    got = backtest("streamhmm.toml", [*messages, (messages[-1][0] + 1, "home/status", "offline")])
    assert got["streamhmm/plug/default/availability"] == ["online", "offline"]


def test_init_names_a_recording_that_has_too_many_topics(folder):
    (folder / "r.jsonl").write_text(recording((T0, f"t/{n}", "1") for n in range(10_001)))
    assert "r.jsonl: has over 10,000 topics" in refusal("init", "r.jsonl", "--list")
