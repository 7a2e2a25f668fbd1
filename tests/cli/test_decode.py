import csv
import io
import subprocess
import sys
from itertools import groupby

import numpy as np
import pytest
from click.testing import CliRunner
from hmmlearn.hmm import GaussianHMM

from streamhmm import Model
from streamhmm.cli.main import main
from streamhmm.tables import cells
from streamhmm.tables.decoding import decode_table
from streamhmm.tables.readings import open_for_model
from tests.support.needs import ROOT, shared

STATES = 'states = ["s0", "s1"]\n'
STEPPED = STATES + "transitions = [[0.9, 0.1], [0.2, 0.8]]\n"
EMISSION = '[emissions.v]\nfamily = "categorical"\nsymbols = ["a", "b"]\n'
SYMBOLS = STEPPED + EMISSION + "probabilities = [[0.8, 0.2], [0.3, 0.7]]"
GAUSSIAN = '[emissions.v]\nfamily = "gaussian"\nmean = [0, 1]\nstd = [1, 1]'
NUMBERS = STEPPED + GAUSSIAN
COUNTS = STEPPED + '[emissions.v]\nfamily = "poisson"\nrate = [1, 5]'
TIMED = STATES + "initial = [1, 0]\nrates = [[0, 0.01], [0.02, 0]]\n" + GAUSSIAN
A_B_B = [0.727273, 0.410526, 0.213610]


@pytest.fixture
def run(tmp_path):
    def run(model, table, *arguments):
        (tmp_path / "model.toml").write_text(model)
        command = ["decode", str(tmp_path / "model.toml"), "-", *map(str, arguments)]
        return CliRunner().invoke(main, command, input=table, catch_exceptions=False)

    return run


@pytest.fixture
def decode(run):
    def decode(*arguments):
        result = run(*arguments)
        assert result.exit_code == 0, result.stderr
        header, *rows = csv.reader(io.StringIO(result.stdout))
        return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))

    return decode


def filtered(columns):
    return pytest.approx([float(p) for p in columns["p_s0"]], abs=1e-6)


@pytest.mark.parametrize(
    ("table", "arguments"),
    [
        ("v\na\nb\nb\n", []),
        ("Weather\nA\n b\n\nB", []),
        ("a\nb\nb\n", []),
        ("A diary\n\nseen\na\nb\nb\n", []),
        ("n;V\n1;a\n2;b\n3;b\n", []),
        ("1;a\n2;b\n3;b\n", ["--columns", "n,v"]),
        ("v,seen\nb,a\nb,b\nb,b\n", ["--input", "V=Seen"]),
    ],
)
def test_a_b_b(decode, table, arguments):
    columns = decode(SYMBOLS, table, *arguments)
    assert list(columns) == ["step", "state", "filtered_state", "p_s0", "p_s1"]
    assert columns["step"] == ["0", "1", "2"]
    assert columns["state"] == ["s1", "s1", "s1"]
    assert columns["filtered_state"] == ["s0", "s1", "s1"]
    assert filtered(columns) == A_B_B


@pytest.mark.parametrize("word", ["", "NA", "n/a", "Null", "UNKNOWN"])
def test_a_missing_reading_is_a_step(decode, word):
    assert filtered(decode(SYMBOLS, f"n,v\n1,a\n2,{word}\n3,b")) == [0.727273, 0.709091, 0.395866]


@pytest.mark.parametrize("word", ["NA", "none"])
def test_a_symbol_is_never_missing(decode, word):
    model = SYMBOLS.replace('"b"', f'"{word}"')
    assert filtered(decode(model, f"v\na\n{word}\n{word.upper()}")) == A_B_B


def test_switch_words_are_numbers(decode):
    assert decode(NUMBERS, "v\nON\n0\nNA\ntrue") == decode(NUMBERS, "v\n1\n0\nnan\n1")


@pytest.mark.parametrize("block", [64, cells.BLOCK_CHARACTERS])
def test_interleaved_streams_agree_with_hmmlearn(decode, monkeypatch, block):
    monkeypatch.setattr(cells, "BLOCK_CHARACTERS", block)
    random = np.random.default_rng(1)
    streams = random.integers(0, 3, 900) + np.arange(900) // 200
    values = random.normal(0.5, 1, 900)
    rows = "".join(f"{s},{v}\n" for s, v in zip(streams, values, strict=True))
    columns = {name: np.array(each) for name, each in decode(NUMBERS, "stream,v\n" + rows).items()}

    peer = GaussianHMM(2)
    peer.startprob_, peer.transmat_ = np.array([0.5, 0.5]), np.array([[0.9, 0.1], [0.2, 0.8]])
    peer.means_, peer.covars_ = np.array([[0.0], [1.0]]), np.ones((2, 1))
    assert columns["stream"].tolist() == list(map(str, streams))
    for stream in set(streams):
        here = streams == stream
        assert columns["step"][here].tolist() == list(map(str, range(here.sum())))
        assert columns["state"][here].tolist() == [
            f"s{s}" for s in peer.predict(values[here, None])
        ]
        last = peer.predict_proba(values[here, None])[-1, 0]
        assert float(columns["p_s0"][here][-1]) == pytest.approx(last)


def test_the_last_row_can_decide_the_whole_path(decode, monkeypatch):
    monkeypatch.setattr(cells, "BLOCK_CHARACTERS", 4096)
    model = STATES + "transitions = [[1, 0], [0, 1]]\n" + GAUSSIAN
    assert set(decode(model, "v\n" + "0.5\n" * 30_000 + "3")["state"]) == {"s1"}


def test_a_finished_stream_holds_nothing_back(tmp_path, monkeypatch):
    monkeypatch.setattr(cells, "BLOCK_CHARACTERS", 1024)
    (tmp_path / "m.toml").write_text(SYMBOLS)
    (tmp_path / "t.csv").write_text("stream,v\nx,a\n" + "y,b\n" * 50_000)
    model, shares = Model.load(tmp_path / "m.toml"), []
    with open_for_model(model, tmp_path / "t.csv", on_progress=shares.append) as table:
        next(decode_table(model, table))
    assert max(shares, default=0) < 0.2


def test_a_run_of_impossible_readings_starts_again(run):
    identity = "[[1, 0], [0, 1]]"
    model = (
        f"{STATES}initial = [1, 0]\ntransitions = {identity}\n{EMISSION}probabilities = {identity}"
    )
    result = run(model, "v\na\n" + "b\n" * 5)
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert [len(rows), rows[0]["state"], rows[-1]["state"]] == [6, "s0", "s1"]
    assert "impossible" in result.stderr


def test_real_gaps_drive_a_continuous_model(decode):
    columns = decode(TIMED, "ts,v\n2026-01-05T10:00:00Z,\n2026-01-05T11:00:10+01:00,\n2026-01-06,")
    assert filtered(columns) == [1, 0.913606, 0.666667]
    assert columns["time"][1] == "2026-01-05T11:00:10+01:00"
    assert filtered(decode(TIMED, "v\nNA\nNA", "--interval", "10s")) == [1, 0.913606]


@pytest.mark.parametrize("header", ["v_s1,v_s0", "p_s1,p_s0", "S1,S0"])
def test_a_classifier_takes_a_column_for_each_state(decode, header):
    model = STEPPED + '[emissions.v]\nfamily = "classifier"\npriors = [0.5, 0.5]'
    assert filtered(decode(model, f"{header}\n0.3,0.7\nNA,NA")) == [0.7, 0.69]


def test_a_washer_day_is_one_cycle(decode):
    emission = "bins = [5, 30]\nprobabilities = [[0.998, 0.001, 0.001], [0.1, 0.3, 0.6]]"
    model = f"""{STATES}transitions = [[0.9999, 0.0001], [0.001, 0.999]]
[emissions.power]\nfamily = "categorical"\n{emission}"""
    day = shared("data/washer/dev_D338C9_2012.05.16.csv").read_bytes()
    columns = decode(model, day, "--columns", "time,power")
    assert columns["time"][0] == "16/05/2012 00:00:07"
    assert len(columns["state"]) == day.count(b"\n")
    assert [state for state, _ in groupby(columns["state"])] == ["s0", "s1", "s0"]


def test_the_example_in_the_docs(decode):
    model = (ROOT / "config/models/seaweed.toml").read_text()
    assert decode(model, "seaweed\ndry\ndamp\nsoggy\n")["state"] == ["sunny", "cloudy", "rainy"]


def test_text_is_no_formula(decode):
    model = SYMBOLS.replace('"s0"', '"=s0"')
    columns = decode(model, 'stream,time,v\n"=1+1,2",-5,a\n@x,-1+1,a\n')
    assert columns["stream"] == ["'=1+1,2", "'@x"]
    assert columns["time"] == ["-5", "'-1+1"]
    assert columns["state"] == ["'=s0"] * 2


@pytest.mark.parametrize(
    ("model", "table", "arguments", "message"),
    [
        (SYMBOLS, "v\na\nz\n", [], "standard input: line 3, column 'v': unknown symbol 'z'"),
        (SYMBOLS, "n,w\n1,a\n", [], "--input v=COLUMN"),
        (SYMBOLS, "v\na\n", ["--input", "w=v"], "the model has no input 'w'"),
        (SYMBOLS, "v\na\n", ["--interval", "1s"], "one step for each row"),
        (SYMBOLS, "v\na\n", ["--timezone", "Mars"], "unknown time zone"),
        (SYMBOLS, "stream,v\nx,a\n,a\n", [], "line 3, column 'stream': an empty cell names no"),
        (SYMBOLS, "time,stream,v\n1,x,a\nTotal,,\n", [], "'Total' starts a row that is no"),
        (SYMBOLS, '{"tst":1,"topic":"t","payload":"a"}\n', [], "backtest"),
        (NUMBERS, "v\n1\nhigh\n", [], "line 3, column 'v': 'high' is not a number"),
        (COUNTS, "v\n1\n\n2.5\n", [], "line 4, column 'v': 2.5 is not a count"),
        (TIMED, "v\n1\n", [], "--interval"),
        (TIMED, "time,v\n5,1\n4,1\n", [], "line 3, column 'time': is earlier"),
    ],
)
def test_a_mistake_is_named_and_keeps_the_old_result(
    run, tmp_path, model, table, arguments, message
):
    (output := tmp_path / "out.csv").write_text("old")
    result = run(model, table, "-o", output, *arguments)
    assert result.exit_code == 2
    assert message in result.stderr
    assert output.read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 2


def test_output_to_a_file(run, tmp_path):
    assert run(SYMBOLS, "a\nb", "-o", tmp_path / "out.csv").output == ""
    assert (tmp_path / "out.csv").read_text() == run(SYMBOLS, "a\nb").stdout


def test_a_closed_pipe_ends_quietly(tmp_path):
    (tmp_path / "m.toml").write_text(SYMBOLS)
    (tmp_path / "t.csv").write_text("a\n" * 300_000)
    command = [sys.executable, "-m", "streamhmm", "decode", "m.toml", "t.csv"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        assert process.stdout.readline().startswith(b"step,")
        process.stdout.close()
        assert process.stderr.read() == b""


def test_the_one_column_beside_the_times_is_read_only_if_its_name_is_plain(run, decode):
    assert filtered(decode(SYMBOLS, "timestamp,Value\n1,a\n2,b\n3,b\n")) == A_B_B
    refused = run(NUMBERS, "time,Humidity (%)\n1,5\n")
    assert refused.exit_code == 2 and "--input 'v=Humidity (%)'" in refused.stderr
