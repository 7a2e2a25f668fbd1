"""`streamhmm decode` of a million rows, whole process, against a pandas and hmmlearn script."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import tomli_w
from polars.testing import assert_frame_equal

from benchmarks.harness import Row
from streamhmm import Model

ROWS = 1_000_000
PEER = Path(__file__).parent / "peers" / "decode_script.py"
ONE_THREAD = dict.fromkeys(["POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
MODEL = {
    "states": ["idle", "washing", "spinning"],
    "initial": [0.8, 0.1, 0.1],
    "transitions": [[0.98, 0.015, 0.005], [0.01, 0.97, 0.02], [0.03, 0.02, 0.95]],
    "emissions": {"value": {"family": "gaussian", "mean": [0.0, 2.0, 5.0], "std": [1.0, 1.0, 1.5]}},
}


def write_table(path: Path, rows: int) -> None:
    times = np.datetime64("2026-01-05", "ms") + np.arange(rows) * np.timedelta64(5, "s")
    values = Model.from_table(MODEL).sample(rows, seed=1).observations
    table = pl.DataFrame({"time": times, "value": values})
    table.write_csv(path, datetime_format="%FT%TZ", float_precision=4)


def best_seconds(*arguments: object) -> float:
    """The faster of two runs, so that neither side pays for a cold cache."""
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, *map(str, arguments)], env=os.environ | ONE_THREAD, check=True
        )
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def run() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        names = "model.toml", "table.csv", "ours.csv", "peer.csv"
        model, table, our_result, peer_result = (Path(folder, name) for name in names)
        model.write_text(tomli_w.dumps(MODEL))
        write_table(table, ROWS)
        ours = best_seconds("-m", "streamhmm", "decode", model, table, "-o", our_result)
        peer = best_seconds(PEER, model, table, peer_result)
        assert_frame_equal(pl.read_csv(our_result), pl.read_csv(peer_result), rel_tol=1e-9)
    return [
        Row("`decode` of a million rows, whole process", ours, peer, "pandas + hmmlearn", "s", 2)
    ]
