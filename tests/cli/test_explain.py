import math
from decimal import Decimal

import numpy as np
import pytest
import tomli_w
from numpy.testing import assert_allclose

from streamhmm import Model
from tests.support.commands import invoke, refusal, shipped
from tests.support.engines import GAUSSIANS, M
from tests.support.textbooks import EXAMPLES

SEAWEED, OFFICE = shipped("models/seaweed.toml"), shipped("models/office.toml")
RATES = M.replace("transitions = [[0.9, 0.1], [0.2, 0.8]]", "rates = [[0, 0.01], [0.02, 0]]")


def explain(*arguments):
    result = invoke("explain", *arguments)
    assert result.exit_code == 0, result.output
    parts = result.stdout.split("\n\n")
    tables = [part.splitlines()[1:] for part in parts if part.startswith("  step")]
    alpha, delta, psi = ([row.split()[2:] for row in table] for table in tables[:3])

    def after(words):
        return result.stdout.partition(words)[2].splitlines()[0].split()

    return {
        "alpha": alpha,
        "delta": delta,
        "psi": psi,
        "likelihood": after("last row:")[0],
        "viterbi_prob": after("with the observations:")[0],
        "path": after("Best path:"),
    }


def saved(folder, text):
    (folder / "model.toml").write_text(text)
    return folder / "model.toml"


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_printed_digits_match_the_books(tmp_path, name):
    model, seen, expected = EXAMPLES[name]
    printed = explain(saved(tmp_path, tomli_w.dumps(model.to_table())), *seen)
    printed["viterbi_path"] = [model.states.index(state) for state in printed["path"]]
    for kind in printed.keys() & expected.keys():
        value, tolerance = expected[kind]
        assert_allclose(np.array(printed[kind], float), value, rtol=0, atol=tolerance)


def test_the_back_pointers():
    assert explain(SEAWEED, "dry", "DAMP", "soggy")["psi"] == [
        ["-", "-", "-"],
        ["sunny", "sunny", "sunny"],
        ["sunny", "sunny", "cloudy"],
    ]


def test_nothing_underflows(tmp_path):
    seen = ["dry", "soggy"] * 400
    printed = explain(SEAWEED, *seen)
    assert len(printed["alpha"]) == 800 and "0" not in printed["delta"][-1]
    log = float(Decimal(printed["likelihood"]).ln())
    assert log == pytest.approx(Model.load(SEAWEED).log_likelihood(seen), abs=1e-8)
    assert explain(saved(tmp_path, GAUSSIANS), 1000)["likelihood"] == "exp(-490051.612086)"


def test_several_inputs_in_any_case_and_order():
    printed = explain(OFFICE, "co2=900,Light=-4.5", "null")
    columns = {"Temperature": [None] * 2, "Humidity": [None] * 2}
    expected = Model.load(OFFICE).log_likelihood(
        columns | {"Light": [-4.5, None], "CO2": [900, None]}
    )
    assert math.log(float(printed["likelihood"])) == pytest.approx(expected)


def test_a_classifier(tmp_path):
    file = saved(tmp_path, M.partition("family")[0] + 'family = "classifier"\n')
    assert explain(file, "[0.1,0.9]", "x=[0.2,0.8]")["path"] == ["s1", "s1"]


def test_helper_states_never_show(tmp_path):
    file = saved(tmp_path, 'min_dwell = { s1 = "30s" }\n' + RATES)
    seen = list("aabbabbbaaaaaa")
    printed = explain(file, "--interval", "10s", *seen)
    model = Model.load(file).at_interval(10)
    alpha, best = np.array(printed["alpha"], float), model.viterbi(seen)
    assert_allclose(alpha / alpha.sum(axis=1, keepdims=True), model.filter(seen), atol=1e-8)
    assert printed["path"] == [model.states[state] for state in best.states]
    assert float(printed["viterbi_prob"]) == pytest.approx(math.exp(best.log_probability))
    assert {cell for row in printed["psi"] for cell in row} <= {"s0", "s1", "-"}


def test_mistakes(tmp_path):
    assert "step 1: unknown symbol 'dmp'; did you" in refusal("explain", SEAWEED, "dry", "dmp")
    assert "as in Temperature=...,Humidity=..." in refusal("explain", OFFICE, "3")
    assert "no input 'lux'" in refusal("explain", OFFICE, "lux=3")
    assert "CO2 is given twice" in refusal("explain", OFFICE, "CO2=1,co2=2")
    assert "give --interval" in refusal("explain", saved(tmp_path, RATES), "a")
    assert "one step for each" in refusal("explain", SEAWEED, "dry", "--interval", "1s")
