"""The payloads of a batch's estimates."""

import numpy as np

from streamhmm.config.setup import DecoderSetup
from streamhmm.engine.batch import Rows
from streamhmm.inference.bank import Filtered
from streamhmm.protocol.results import Estimate, Smoothed, encode
from streamhmm.times import format_time


class Estimates:
    """Call `next` once for each row that is `wanted`, in order."""

    def __init__(self, setup: DecoderSetup, rows: Rows, steps: Filtered, any_wanted: bool) -> None:
        mode, count = setup.config.estimates if any_wanted else "off", len(rows.slots)
        chosen: slice | np.ndarray[tuple[int, ...], np.dtype[np.bool_]]
        if mode == "off" or mode == "step" or count == len(rows.counts):
            chosen, self.wanted = slice(0 if mode == "off" else count), [mode != "off"] * count
        else:
            chosen = np.zeros(count, bool)
            chosen[np.cumsum(rows.counts) - 1] = True
            self.wanted = chosen.tolist()
        columns = steps.step, rows.times, steps.probabilities, steps.log_likelihood, steps.surprise
        self._rows = zip(
            *[column[chosen].tolist() for column in (*columns, steps.impossible)], strict=True
        )
        self._forecasts = {
            str(ahead): iter(setup.model.expanded.forecast(steps.hidden[chosen], ahead).tolist())
            for ahead in setup.config.forecast
        }
        self._states, self._time, self._time_text = setup.model.states, -np.inf, ""

    def next(self, episode: int, leader: int, smoothed: Smoothed | None) -> bytes:
        step, time, probabilities, log_likelihood, surprise, impossible = next(self._rows)
        if time != self._time:
            self._time, self._time_text = time, format_time(time)
        states = self._states
        by_name = dict(zip(states, probabilities))  # noqa: B905 (the keyword doubles its cost)
        estimate = Estimate(
            episode,
            step,
            self._time_text,
            states[leader],
            by_name,
            log_likelihood,
            surprise,
            impossible,
            smoothed,
        )
        if self._forecasts:
            estimate.forecast = {
                ahead: dict(zip(states, next(rows), strict=True))
                for ahead, rows in self._forecasts.items()
            }
        return encode(estimate)
