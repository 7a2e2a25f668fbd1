"""Loading a service config, and refusing a wrong one."""

import pytest

from streamhmm import InputError
from streamhmm.files.config import load
from streamhmm.schema import format_duration, parse_duration
from tests.support.engines import GAUSSIANS, M, config_text

SECOND = '[decoders.d.inputs.y]\ntopic = "{}"\n{}'
TWO_INPUTS = GAUSSIANS + '[emissions.y]\nfamily = "poisson"\nrate = [1, 5]'


@pytest.fixture
def loaded(tmp_path):
    def write_and_load(config, model=M):
        (tmp_path / "model.toml").write_text(model)
        (tmp_path / "service.toml").write_text(config, encoding="utf-8-sig")
        return load(tmp_path / "service.toml")

    return write_and_load


def test_defaults_and_paths(loaded, tmp_path):
    config, setup = loaded(config_text())
    assert (config.broker.url, config.service.http) == ("mqtt://127.0.0.1:1883", "127.0.0.1:9108")
    assert config.service.state_dir == tmp_path / "state"
    assert setup.routes.subscriptions() == ["s/+", "streamhmm/d/+/command"]


def test_the_environment_overrides_keys(loaded, monkeypatch):
    monkeypatch.setenv("STREAMHMM_BROKER__USERNAME", "007")
    monkeypatch.setenv("STREAMHMM_BROKER__PASSWORD", "[1]")
    monkeypatch.setenv("STREAMHMM_SERVICE__HTTP", "false")
    monkeypatch.setenv("STREAMHMM_DECODERS__MY_D__FORECAST", "[1, 2]")
    monkeypatch.setenv("STREAMHMM_DECODERS__MY_D__MAX_WINDOW", "50")
    config, _ = loaded(config_text().replace("decoders.d", "decoders.My-d"))
    assert (config.broker.username, config.broker.password.get_secret_value()) == ("007", "[1]")
    assert config.service.http is False
    assert (config.decoders["My-d"].forecast, config.decoders["My-d"].max_window) == ([1, 2], 50)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            config_text("traceback_evry = 3"),
            "decoders.d: unknown key 'traceback_evry'; did you mean",
        ),
        (config_text("traceback_after = 10"), "decoders.d.traceback_after: 10 is not a duration"),
        (config_text("max_window = 0"), "decoders.d.max_window: should be greater than"),
        (config_text('estimates = "all"'), "decoders.d.estimates: should be 'step'"),
        (config_text('tick = "0s"'), "decoders.d.tick: must be longer than 0s"),
        (config_text('tick = "1s"'), "inputs.x.hold: is required with tick"),
        (config_text(input='hold = "1s"'), "inputs.x.hold: has no effect without"),
        (config_text('tick = "1s"', 'hold = "0s"\naggregate = "mean"'), "mean does not suit"),
        (config_text(input="valid_range = [0, 1]"), "applies only to numbers"),
        (config_text(input='timezone = "Mars/Olympus"'), "Mars/Olympus"),
        (
            config_text(topic="s/id-{stream}"),
            "inputs.x.topic: 's/id-{stream}': the only placeholder",
        ),
        (config_text(topic="s/{device}"), "the only placeholder"),
        (config_text(topic="s/#/x"), "decoders.d.inputs.x.topic"),
        (config_text(topic="streamhmm/d/{stream}/state"), "our own output"),
        (config_text(service='http = "9108"'), "service.http: '9108' should be an address"),
        (config_text(service='topic_prefix = "a/#"'), "service.topic_prefix"),
        (config_text('learn.candidate = "model.toml"'), "would overwrite a running model"),
        (config_text().replace("decoders.d", 'decoders."a/b"'), "one topic level"),
        (config_text().replace("inputs.x", "inputs.xx"), "inputs.xx: the model has no such input"),
        (config_text().replace("model.toml", "absent.toml"), "absent.toml: No such file"),
        ("", "decoders: is missing"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_cause(loaded, config, message):
    with pytest.raises(InputError, match=r"service\.toml: ") as caught:
        loaded(config)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("", "inputs.y: is missing"),
        (SECOND.format("other", ""), "all or none should name a stream"),
        (SECOND.format("s/{stream}", 'time_field = "u"'), "need the same time_field"),
    ],
)
def test_inputs_have_to_fit_together(loaded, second, message):
    with pytest.raises(InputError, match=message):
        loaded(config_text(input='time_field = "t"') + second, TWO_INPUTS)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("500ms", 0.5), ("10 S", 10), ("1h30m", 5400), ("1.5d", 129_600), ("0s", 0)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == parse_duration(format_duration(seconds)) == seconds
