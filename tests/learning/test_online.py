import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamhmm import Model
from streamhmm.learning import online
from streamhmm.learning.online import OnlineLearner
from tests.support.families import EMISSIONS, model_of, with_gaps

pytestmark = pytest.mark.filterwarnings("error")


def feed(learner, values, stream="s", start=0, run=7):
    for at in range(0, len(values), run):
        part = values[at : at + run]
        learner.add(stream, part, 5.0 * (start + at + np.arange(len(part))), start + at == 0)


def candidates(learner, values, rounds):
    size = len(values) // rounds
    for start in range(0, len(values), size):
        feed(learner, values[start : start + size], start=start)
        yield learner.learn(learner.take())


def test_a_drifted_stream_gives_a_better_candidate_and_leaves_the_running_model():
    running = model_of("gaussian", {"transitions": [[0.7, 0.3], [0.3, 0.7]]}, mean=[-1, 5])
    before, true = running.to_table(), model_of("gaussian")
    values = true.encode(true.sample(20_000, 0).observations)
    *_, last = candidates(OnlineLearner(running), values, 20)
    assert last.log_likelihood > last.running_log_likelihood + 0.3 and last.steps == 250
    assert_allclose(last.model.emissions["x"].mean, [0, 3], atol=0.15)
    assert_allclose(last.model.transitions, true.transitions, atol=0.02)
    assert running.to_table() == before


@pytest.mark.parametrize("kind", EMISSIONS)
def test_a_stream_that_fits_gives_a_candidate_that_is_as_good(kind):
    model = model_of(kind)
    *_, last = candidates(OnlineLearner(model), model.encode(with_gaps(model, 4000)[1]), 2)
    assert last.log_likelihood == pytest.approx(last.running_log_likelihood, abs=0.02)
    assert Model.from_table(last.model.to_table()).states == model.states


@pytest.mark.parametrize(
    "moves",
    [
        {"mean_dwell": ["100s", "50s"]},
        {"mean_dwell": ["100s", "50s"], "min_dwell": {"low": "20s"}},
        {"transitions": [[0.9, 0.1], [0.1, 0.9]], "min_dwell": {"low": 3}},
    ],
)
def test_timed_models_and_shortest_stays_learn_their_emissions(moves):
    true = model_of("poisson", moves).at_interval(5)
    learner = OnlineLearner(model_of("poisson", moves, rate=[2, 4]))
    *_, last = candidates(learner, true.encode(true.sample(2000, 0).observations), 2)
    assert_allclose(last.model.emissions["x"].rate, [1, 6], atol=0.3)


def test_a_state_that_is_not_seen_keeps_its_place():
    learner = OnlineLearner(model_of("gaussian", mean=[0, 50]))
    *_, last = candidates(learner, np.random.default_rng(0).normal(1, 1, (3000, 1)), 3)
    assert_allclose(last.model.emissions["x"].mean, [1, 50], atol=0.4)


def test_wild_impossible_and_missing_readings_do_no_harm():
    learner = OnlineLearner(model_of("categorical", probabilities=[[0.9, 0.1, 0], [0.1, 0.9, 0]]))
    (found,) = candidates(learner, np.tile([0.0, 0, 1, 1, 2], 40)[:, None], 1)
    assert np.isfinite(found.log_likelihood)
    learner = OnlineLearner(model_of("gaussian"))
    assert list(candidates(learner, np.tile([np.nan, 1e300], 100)[:, None], 1)) == [None]


def test_too_few_steps_wait_for_more():
    learner = OnlineLearner(model_of("gaussian"))
    feed(learner, np.zeros((60, 1)))
    assert learner.learn(learner.take()) is None
    feed(learner, np.zeros((60, 1)), start=60)
    assert list(map(len, learner.take())) == [120]


def test_memory_is_bounded_in_steps_and_in_streams():
    learner = OnlineLearner(model_of("gaussian"))
    feed(learner, np.zeros((3 * online.MAX_WAITING_STEPS, 1)), run=30_000)
    assert sum(map(len, learner.take())) == online.MAX_WAITING_STEPS
    for stream in range(3 * online.MAX_STREAMS):
        feed(learner, np.zeros((2, 1)), stream=str(stream))
    assert len(learner.take()) == online.MAX_STREAMS
    assert learner.take() == []
