import json
import tomllib

import pytest
from click.testing import CliRunner
from jsonschema import Draft202012Validator

from streamhmm import Model
from streamhmm.cli.main import main
from streamhmm.model.emissions import FAMILIES
from tests.support.engines import GAUSSIANS, M, Rig, config_text
from tests.support.needs import ROOT

EMISSIONS = {
    "categorical": {"probabilities": [[0.5, 0.5], [1, 0]], "bins": [3]},
    "gaussian": {"mean": {"s0": 0, "s1": 1}, "std": [1, 1]},
    "poisson": {"rate": [1, 2]},
    "bernoulli": {"probability": [0.1, 0.9]},
    "student_t": {"mean": [0, 1], "scale": [1, 1], "df": [3, 3]},
    "multivariate_gaussian": {
        "inputs": ["a", "b"],
        "mean": [[0, 0], [1, 1]],
        "covariance": [[1, 0], [0, 1]],
    },
    "gaussian_mixture": {"weights": [[1], [1]], "mean": [[0], [1]], "std": [[1], [1]]},
    "classifier": {},
}


def validator(kind):
    schema = json.loads(CliRunner().invoke(main, ["schema", kind], catch_exceptions=False).stdout)
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


@pytest.mark.parametrize(("kind", "folder"), [("config", "config"), ("model", "config/models")])
def test_shipped_files_are_valid(kind, folder):
    paths = list((ROOT / folder).glob("*.toml"))
    assert paths
    for path in paths:
        validator(kind).validate(tomllib.loads(path.read_text()))


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_has_its_own_keys(family):
    emission = {"family": family, **EMISSIONS[family]}
    table, schema = tomllib.loads(M) | {"emissions": {"x": emission}}, validator("model")
    schema.validate(table)
    schema.validate(Model.from_table(table).to_table())
    emission["typo"] = 1
    assert not schema.is_valid(table)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("config", ""),
        ("config", config_text(decoder="tracebak_every = 3")),
        ("config", config_text(decoder="tick = 10")),
        ("config", config_text(decoder='estimates = "often"')),
        ("config", config_text(service="http = true")),
        ("model", M.replace("categorical", "normal")),
        ("model", M.replace("transitions", "initial")),
        ("model", "rates = [[0, 1], [1, 0]]\n" + M),
        ("model", GAUSSIANS.replace("std = [1, 1]", "")),
        ("model", GAUSSIANS.replace("[1, 1]", "1")),
    ],
)
def test_wrong_files_are_not(kind, text):
    assert not validator(kind).is_valid(tomllib.loads(text))


@pytest.mark.parametrize("kind", ["estimate", "state", "path", "anomaly", "error"])
def test_published_messages_are_valid_and_damaged_ones_are_not(kind):
    model = GAUSSIANS + "[anomaly]\nusual = 1.5\nthreshold = 5\n"
    rig = Rig(model=model, decoder="smoothing_lag = 1\nforecast = [2]")
    rig.send(0, 10, "word", None, *[1000] * 20).end()
    schema = validator(kind)
    messages = rig.got("errors" if kind == "error" else kind)
    for message in messages:
        schema.validate(message)
    first, *others = messages[0]
    assert not schema.is_valid({key: messages[0][key] for key in others})
    assert not schema.is_valid(messages[0] | {first: [1]})
