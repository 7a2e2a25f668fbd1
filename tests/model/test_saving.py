import numpy as np
import pytest
from hmmlearn import hmm
from numpy.testing import assert_allclose, assert_array_equal

from streamhmm import InputError, Model
from tests.support.families import EMISSIONS, model_of
from tests.support.needs import ROOT


def saved_and_loaded(model, folder):
    model.save(folder / "model.toml", comment="two\nlines\x00 = [")
    assert [path.name for path in folder.iterdir()] == ["model.toml"]
    return Model.load(folder / "model.toml")


@pytest.mark.parametrize("kind", EMISSIONS)
def test_every_family_comes_back_exactly(kind, tmp_path):
    model = model_of(kind, {"mean_dwell": ["7m", "forever"], "min_dwell": {"low": "1m"}})
    assert saved_and_loaded(model, tmp_path).to_table() == model.to_table()


def test_any_name_is_safe(tmp_path):
    names = ['a"b', "a.b", "[x]\n= 1", "naïve ☂", "0", "\\", "#", " ", "\x7f", "x" * 200]
    random = np.random.default_rng(0)
    rows = random.dirichlet(np.ones(10), 21)
    table = Model.categorical(
        rows[0], rows[1:11], rows[11:], states=names, symbols=names
    ).to_table()
    model = Model.from_table(table | {"emissions": {names[2]: table["emissions"]["value"]}})
    assert saved_and_loaded(model, tmp_path).to_table() == model.to_table()


def test_a_row_takes_one_line(tmp_path):
    Model.load(ROOT / "config/models/seaweed.toml").save(tmp_path / "m.toml")
    lines = (tmp_path / "m.toml").read_text().splitlines()
    assert "sunny = { sunny = 0.5, cloudy = 0.375, rainy = 0.125 }" in lines
    assert "probabilities.rainy = [0.05, 0.1, 0.35, 0.5]" in lines


def test_a_folder_that_is_not_there_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent/m\.toml: No such file"):
        model_of("gaussian").save(tmp_path / "absent/m.toml")


def hmmlearn_models():
    random = np.random.default_rng(0)
    levels = np.repeat(random.integers(0, 3, 30), 10)[:, None]
    options = {"n_components": 3, "n_iter": 3, "random_state": 0}
    yield pytest.param(hmm.CategoricalHMM(**options), levels + random.integers(0, 2, (300, 1)))
    for size in (1, 3):
        yield pytest.param(hmm.PoissonHMM(**options), random.poisson(1 + 4 * levels, (300, size)))
        numbers = random.normal(3 * levels, 1, (300, size)) + random.normal(size=(300, 1))
        for kind in ("spherical", "diag", "tied", "full"):
            for make, more in ((hmm.GaussianHMM, {}), (hmm.GMMHMM, {"n_mix": 2})):
                source = make(covariance_type=kind, **options, **more)
                yield pytest.param(source, numbers, id=f"{make.__name__}-{kind}-{size}")


@pytest.mark.parametrize(("source", "observations"), list(hmmlearn_models()))
def test_an_hmmlearn_model_gives_its_own_answers(source, observations, tmp_path):
    source.fit(observations)
    model = saved_and_loaded(Model.from_hmmlearn(source), tmp_path)
    assert model.log_likelihood(observations) == pytest.approx(source.score(observations))
    assert_allclose(model.smooth(observations), source.predict_proba(observations), atol=1e-8)
    log_probability, path = source.decode(observations)
    best = model.viterbi(observations)
    assert best.log_probability == pytest.approx(log_probability)
    if not isinstance(source, hmm.CategoricalHMM):  # symbols make ties, which it breaks its own way
        assert_array_equal(best.states, path)


def test_a_hand_set_hmmlearn_model_takes_names():
    source = hmm.GaussianHMM(2, "spherical")
    source.startprob_, source.transmat_ = [1, 0], np.eye(2)
    source.means_, source.covars_ = [[0, 1], [2, 3]], [1, 4]
    table = Model.from_hmmlearn(source, ["off", "on"], ["u", "v"]).to_table()
    assert table["emissions"]["v"]["std"] == {"off": 1, "on": 2}


@pytest.mark.parametrize(
    ("source", "words"), [(hmm.GaussianHMM(2), "fit it first"), (object(), "is not one of")]
)
def test_other_things_are_refused(source, words):
    with pytest.raises(InputError, match=words):
        Model.from_hmmlearn(source)
