import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from streamhmm import Model
from streamhmm.cli.main import main
from streamhmm.pictures.outline import Axis, colours, outline, stays
from streamhmm.pictures.plot_data import read_plot_data
from streamhmm.tables.readings import open_for_model
from tests.support.engines import GAUSSIANS, M


@pytest.fixture
def plot(tmp_path):
    def plot(table, *arguments, model=GAUSSIANS, name="out.svg"):
        (tmp_path / "model.toml").write_text(model)
        (tmp_path / "table.csv").write_text(table)
        files = [tmp_path / "model.toml", tmp_path / "table.csv", "-o", tmp_path / name]
        return CliRunner().invoke(
            main, ["plot", *map(str, files), *arguments], catch_exceptions=False
        )

    return plot


def words(path):
    return {text.text for text in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")}


@pytest.mark.parametrize("seed", range(5))
def test_thinning_keeps_every_extreme_and_every_stay(seed):
    random = np.random.default_rng(seed)
    axis = Axis.of(5000, random.pareto(1.2, 5000).cumsum())
    values, codes = random.normal(size=(5000, 1)), random.choice(3, 5000, p=[0.99, 0.008, 0.002])
    groups = outline(axis, values, np.eye(3)[codes], 100)
    assert len(groups.firsts) <= 150
    parts = np.split(values, groups.firsts[1:])
    assert groups.highest[:, 0].tolist() == [part.max() for part in parts]
    assert groups.lowest[:, 0].tolist() == [part.min() for part in parts]
    np.testing.assert_allclose(groups.probabilities.sum(axis=1), 1)
    found = stays(axis, codes, 100)
    assert all(len(spans) <= 101 for spans in found.values())
    for time, code in zip(axis.edges, codes, strict=False):
        assert ((found[code][:, 0] <= time) & (time < found[code][:, 1])).any()


def test_one_step_in_200000_still_shows(plot, tmp_path):
    assert plot("x\n" + "0\n" * 150_000 + "10\n" + "0\n" * 49_999, name="out.png").exit_code == 0
    pixels = imread(tmp_path / "out.png")[..., :3]
    spike = (pixels[: len(pixels) // 3, 200:].max(axis=2) < 0.6).sum(axis=0)
    lane = (abs(pixels[-120:, 200:] - to_rgb(colours(2)[1])).max(axis=2) < 0.45).sum(axis=0)
    assert spike.max() > 100
    assert lane[spike.argmax() - 1 : spike.argmax() + 2].max() > 15


def test_names_stay_text(plot, tmp_path):
    model = M.replace('"s0"', r"'$\frac{$'").replace('"s1"', '"<a>&\\u0001"')
    assert plot("x,truth\na,$x$\nb,\n", "--label", "truth", model=model).exit_code == 0
    assert {r"$\frac{$", "<a>& ", "$x$", "a", "b", "Labels"} <= words(tmp_path / "out.svg")


@pytest.mark.parametrize(
    ("labels", "names", "codes"),
    [
        (["S1", "", "s0"], ["s0", "s1"], [1, -1, 0]),
        (["1", "0", "1"], ["s0", "s1"], [1, 0, 1]),
        (["1", "2", "1"], ["1", "2"], [0, 1, 0]),
        (["s1", "broken", ""], ["s0", "s1", "broken"], [1, 2, -1]),
        (["", "", ""], ["s0", "s1"], [-1, -1, -1]),
    ],
)
def test_labels_find_their_lanes(tmp_path, labels, names, codes):
    (tmp_path / "table.csv").write_text("value,truth\n" + "".join(f"0,{each}\n" for each in labels))
    model = Model.gaussian([0.5, 0.5], np.eye(2), [0, 1], [1, 1])
    with open_for_model(model, tmp_path / "table.csv") as table:
        found = read_plot_data(model, table, "truth", None).labels
    assert (found.names, found.codes.tolist()) == (names, codes)


def test_one_stream_is_drawn_on_its_own_times(plot, tmp_path):
    rows = [f"2026-01-05T{hour}:00:00Z,{name},0\n" for hour in range(10, 16) for name in "ab"]
    table, flags = "time,room,x\n" + "".join(rows), ("--stream", "room", "--timezone", "Asia/Tokyo")
    assert "drew 'a', the first of 2 streams" in plot(table, *flags).stderr
    assert plot(table, *flags, "--only", "b").stderr == ""
    shown = {"table.csv: b", "time, from 2026-01-05 19:00 JST", "22:00"}
    assert shown <= words(tmp_path / "out.svg")


def test_a_clock_that_is_set_back_once_keeps_the_time_axis():
    axis = Axis.of(100, np.array([*range(50), *range(47, 97)], float))
    assert axis.is_time
    assert axis.edges.tolist() == [*range(50), 49, 49, *range(49, 98)]


@pytest.mark.parametrize(
    ("times", "scale", "note"),
    [
        (["0", "0.5", "1"], "time", ""),
        (["1970-01-01", "9000-01-01"], "time", ""),
        (["2026-01-01", "", "2026-01-03"], "step", "line 3, column 'time': an empty cell"),
        (["morning", "noon"], "step", "'morning' is not a time"),
        (["01/02/2026", "02/02/2026"], "step", "--day-first"),
        (["2026-01-03", "2026-01-02", "2026-01-01"], "step", "go back"),
    ],
)
def test_a_table_that_decode_takes_is_drawn_whatever_its_times(plot, tmp_path, times, scale, note):
    result = plot("time,x\n" + "".join(f"{time},0\n" for time in times))
    assert result.exit_code == 0
    assert note in result.stderr if note else not result.stderr
    assert scale in words(tmp_path / "out.svg")


@pytest.mark.parametrize("table", ["x\n1\n", "x\nnull\nnull\n", "x\n1e308\n-1e308\n"])
def test_odd_tables_are_drawn(plot, tmp_path, table):
    assert plot(table).exit_code == 0
    assert "Decoded path" in words(tmp_path / "out.svg")


@pytest.mark.parametrize(
    ("table", "arguments", "name", "cause"),
    [
        ("x\n1\n", [], "out.jpg", ".png or .svg"),
        ("x\n1\n", [], "absent/out.png", "No such file"),
        ("x\n", [], "out.png", "no rows"),
        ("x\n1\n", ["--label", "truth"], "out.png", "truth"),
        ("when,x\nnoon,1\n", ["--time", "when"], "out.png", "not a time"),
        ("x\n1\n", ["--only", "a"], "out.png", "--stream"),
        ("x\n" + "".join(f"{n}\n" for n in range(50)), ["--label", "x"], "out.png", "over 30"),
    ],
)
def test_mistakes_are_named(plot, tmp_path, table, arguments, name, cause):
    result = plot(table, *arguments, name=name)
    assert (result.exit_code, (tmp_path / name).exists()) == (2, False)
    assert cause in result.stderr


def test_without_matplotlib_it_names_the_extra(plot, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "[plot]" in plot("x\n1\n").stderr
