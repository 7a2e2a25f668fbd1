"""One file, added to a copy of the package, is a family everywhere."""

import json
import os
import shutil
import subprocess
import sys
import tomllib

import jsonschema
import pytest

from tests.support.commands import recording, refusal, write_config
from tests.support.needs import ROOT

MODEL = """
states = ["low", "high"]
transitions = [[0.95, 0.05], [0.1, 0.9]]
[emissions.x]
family = "laplace"
mean = [0, 10]
scale = [1, 2]
"""

LIBRARY = """
import numpy as np
from scipy import stats
from streamhmm import Decoder, Model, fit

model = Model.load("model.toml")
path, seen = model.sample(2000, 0)
assert np.isclose(model.log_likelihood([3]), np.log(stats.laplace.pdf(3, [0, 10], [1, 2]).mean()))
assert (model.viterbi(seen).states == path).mean() > 0.97
assert Decoder(model).update(11).state == "high"
for labels in (path, None):
    found = fit(seen, labels, states=2, family="laplace", false_alarm_rate=None).model
    found.save("saved.toml")
    assert Model.load("saved.toml").to_table() == found.to_table()
    assert np.allclose(found.emissions["value"].scale, [1, 2], atol=0.3)
np.savetxt("table.csv", np.c_[seen, path], "%g", ",", header="x,truth", comments="")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    package = folder / "streamhmm"
    shutil.copytree(ROOT / "streamhmm", package, ignore=shutil.ignore_patterns("kernels"))
    (package / "kernels").symlink_to(ROOT / "streamhmm/kernels")  # with their compiled code
    shutil.copy(ROOT / "tests/fixtures/laplace.py", package / "model/emissions")
    write_config(folder, model=MODEL)
    return folder


def python(folder, *arguments, input=None):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(folder)},
        input=input,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_library_and_fit_take_it(folder):
    python(folder, "-c", LIBRARY)
    for flags in (["--label", "truth"], ["--states", "2"]):
        command = "fit", "table.csv", "--inputs", "x", "--family", "laplace", *flags
        text = python(folder, "-m", "streamhmm", *command)
        emission = tomllib.loads(text)["emissions"]["x"]
        assert "Laplace noise for x" in text and emission["family"] == "laplace"
        assert [*emission["mean"].values()] == pytest.approx([0, 10], abs=0.4)


def test_the_schema_describes_it(folder):
    schema = json.loads(python(folder, "-m", "streamhmm", "schema", "model"))
    jsonschema.validate(tomllib.loads(MODEL), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(tomllib.loads(MODEL.replace("scale", "std")), schema)


def test_the_daemons_engine_decodes_with_it(folder):
    messages = recording([(1.7e9 + step, "s/1", 11) for step in range(3)])
    lines = python(folder, "-m", "streamhmm", "backtest", "service.toml", "-", input=messages)
    published = {line["topic"]: line["payload"] for line in map(json.loads, lines.splitlines())}
    assert published["streamhmm/d/1/state"]["state"] == "high"


def test_the_lists_of_families_keep_their_order(tmp_path):
    (model := tmp_path / "model.toml").write_text(MODEL)
    assert (
        "categorical, gaussian, poisson, bernoulli, student_t, multivariate_gaussian,"
        " gaussian_mixture, classifier"
    ) in refusal("check", model)
    assert (
        "poisson, gaussian, tied, full, student_t, bins, gaussian_mixture, bernoulli, categorical,"
        " multivariate_gaussian, classifier"
    ) in refusal("fit", "-", "--family", "laplace", input="x\n1\n2\n")
