"""What every benchmark shares. A benchmark is a module whose `run()` gives rows and figures."""

import time
from typing import NamedTuple


class Row(NamedTuple):
    """Two costs from one run, such as times. The peer's over ours should reach `target`."""

    work: str
    ours: float
    peer: float
    peer_name: str
    unit: str
    target: float | None = None


class Figure(NamedTuple):
    """A measurement with no peer, which should stay at or under `limit`."""

    work: str
    value: float
    unit: str
    limit: float | None = None


def fastest(*jobs, rounds=7, budget=1.5):
    """Each job's best seconds, after a warm-up. They take turns, so all meet the same noise."""
    for job in jobs:
        job()
    best, deadline = [float("inf")] * len(jobs), time.perf_counter() + budget
    for done in range(rounds):
        if done >= 2 and time.perf_counter() > deadline:
            break
        for index, job in enumerate(jobs):
            started = time.perf_counter()
            job()
            best[index] = min(best[index], time.perf_counter() - started)
    return best
