import numpy as np
import pytest

from streamhmm import InputError, Model, evaluate

# Sure enough of each symbol to follow it, so that every answer can be worked out by eye.
ECHO = Model.categorical(
    [0.5, 0.5], [[0.6, 0.4], [0.4, 0.6]], [[0.99, 0.01], [0.01, 0.99]], states=["off", "on"]
)


def test_scores_of_a_worked_example():
    truth = [0, 0, 1, 1, 1, 1, 0, 1, 1, 1]
    heard = [0, 0, 0, 0, 1, 1, 1, 1, 0, 1]
    result = evaluate(ECHO, heard, truth)
    score = result.filter
    assert (result.steps, result.true_changes) == (10, 3)
    assert (score.accuracy, score.recall) == (0.6, {"off": 2 / 3, "on": 4 / 7})
    assert score.confusion == {"off": {"off": 2, "on": 1}, "on": {"off": 3, "on": 4}}
    assert (score.changes, score.missed, score.mean_delay) == (3, 1, 1.0)


def test_gaps_in_the_labels_and_between_sequences_are_not_scored():
    result = evaluate(ECHO, [0, 1, 0, 1, 1], ["off", None, "OFF", "on", "on"], lengths=[3, 2])
    assert (result.steps, result.true_changes, result.path.changes) == (4, 0, 0)
    assert result.path.accuracy == 1 and result.path.mean_delay is None


def test_numbered_states_count_as_their_commonest_label():
    model = Model.gaussian(np.ones(3) / 3, np.ones((3, 3)) / 3, [0, 5, 10], [1, 1, 1])
    result = evaluate(model, [0, 5, 10, 0], ["idle", "busy", "busy", "idle"])
    assert result.matched == {"s0": "idle", "s1": "busy", "s2": "busy"}
    assert result.filter.accuracy == 1


def test_a_label_that_names_no_state_is_refused():
    with pytest.raises(InputError, match=r"label 'of' names no state; did you mean 'off'"):
        evaluate(ECHO, [0, 1], ["of", "on"])
