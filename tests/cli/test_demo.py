import os
import re
import signal
from itertools import islice
from urllib.request import urlopen

import numpy as np
import pytest

from streamhmm import Model
from streamhmm.demo.washers import washer
from tests.support.commands import on_terminal, running, shipped


def changes(text):
    """The summary's counts: truth, threshold, estimate and path."""
    return [int(count) for count in re.findall(r"^  \w.* (\d+)\s*$", text, re.MULTILINE)][-4:]


def test_piped_until_interrupted_it_serves_a_page_and_leaves_nothing(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    with running(tmp_path, "demo", cwd=home, env=os.environ | {"TMPDIR": str(home)}) as demo:
        demo.wait_for("minute  25")
        with urlopen(re.search(r"http://127\.0\.0\.1:\d+/", demo.stdout)[0]) as page:
            assert page.headers.get_content_type() == "text/html"
        assert demo.finish(signal.SIGINT) == 0
    truth, threshold, estimate, path = changes(demo.stdout)
    assert 2 <= truth == estimate == path < threshold / 10
    assert not list(home.iterdir())
    assert all("Compiling" in line for line in demo.stderr.splitlines())


def test_on_a_terminal_for_some_seconds():
    status, screen = on_terminal("demo", "--seconds", 1)
    assert status == 0
    assert all(word in screen for word in ("reading", "threshold", "estimate", "path", "▁"))
    assert len(changes(screen.partition("State changes")[2])) == 4


@pytest.mark.parametrize("seed", range(3))
def test_the_shipped_model_follows_the_simulation_for_days(seed):
    watts, truth = np.array(list(islice(washer(seed, 4), 50_000))).T
    model = Model.load(shipped("models/washer.toml"))

    def count(states):
        return np.count_nonzero(np.diff(states))

    assert abs(count(model.viterbi(watts).states) - count(truth)) <= 1
    assert abs(count(model.filter(watts).argmax(axis=1)) - count(truth)) <= 1
    assert count(watts >= 5) > 20 * count(truth)
