"""The public data sets as arrays, read without the project's own table reader."""

import numpy as np
import pandas as pd

from tests.support.needs import shared

OFFICE_INPUTS = ["Temperature", "Humidity", "Light", "CO2"]


def office(part):
    return pd.read_csv(shared(f"data/occupancy/data{part}.txt"))


def washer_days():
    """Each day's seconds, watts and truth: running from the first to the last reading over 10 W."""
    days = []
    for path in sorted(shared("data/washer").glob("*.csv")):
        table = pd.read_csv(path, sep=";", header=None)
        moments = pd.to_datetime(table[0], dayfirst=True)
        seconds = (moments - pd.Timestamp(0)).dt.total_seconds().to_numpy()
        watts = table[1].to_numpy(float)
        first, last = np.flatnonzero(watts > 10)[[0, -1]]
        rows = np.arange(len(watts))
        days.append((seconds, watts, ((rows >= first) & (rows <= last)).astype(int)))
    return days
