"""What people write in place of `streamhmm decode`: pandas and hmmlearn, in its scaling mode.

Usage: decode_script.py MODEL TABLE OUTPUT, for a model with one Gaussian input called `value`.
"""

import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
from hmmlearn import _hmmc
from hmmlearn.hmm import GaussianHMM


def main(model_file, table, output):
    model = tomllib.loads(Path(model_file).read_text())
    states, emission = np.array(model["states"]), model["emissions"]["value"]
    hmm = GaussianHMM(len(states), implementation="scaling")
    hmm.startprob_, hmm.transmat_ = np.array(model["initial"]), np.array(model["transitions"])
    hmm.means_ = np.array(emission["mean"])[:, None]
    hmm.covars_ = np.array(emission["std"])[:, None] ** 2

    rows = pd.read_csv(table)
    values = rows[["value"]].to_numpy()
    # hmmlearn's public methods give only smoothed probabilities.
    likelihoods = hmm._compute_likelihood(values)
    _, filtered, _ = _hmmc.forward_scaling(hmm.startprob_, hmm.transmat_, likelihoods)
    columns = {
        "time": rows["time"],
        "step": np.arange(len(rows)),
        "state": states[hmm.predict(values)],
        "filtered_state": states[filtered.argmax(axis=1)],
        **{f"p_{state}": p for state, p in zip(states, filtered.T, strict=True)},
    }
    pd.DataFrame(columns).to_csv(output, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
