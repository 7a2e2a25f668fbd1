"""The daemon with very many streams and very many readings: memory, disk, start-up and ticks."""

import time
from contextlib import contextmanager

import numpy as np

from benchmarks.daemon import broker, cpu_seconds, daemon, megabytes
from benchmarks.harness import Figure, Row
from benchmarks.load import make_packets, packets_of, run_load
from benchmarks.peers.model import MEAN, OUTPUT_FILTER

MANY = 100_000
TICK, TICKS = 10, 16  # by default, a traceback of every stream comes once in that many ticks


def _steady(streams):
    """A reading for each stream, near a mean of its own."""
    values = np.random.default_rng(0).normal(MEAN[np.arange(streams) % 8], 0.3).round(2)
    return packets_of(values[:, None], streams)


@contextmanager
def _ticking(figures):
    """This takes minutes and little work, so other measurements go on meanwhile."""
    decoder = f'tick = "{TICK}s"\nestimates = "off"\ntraceback_after = "10m"'
    with (
        broker() as mosquitto,
        daemon(mosquitto, decoder=decoder, input='hold = "forever"') as running,
    ):
        states = OUTPUT_FILTER.replace("estimate", "state")
        run_load(mosquitto.port, _steady(MANY), window=MANY, output=states)
        time.sleep((TICK / 2 - time.time()) % TICK)
        started, before = time.time(), cpu_seconds(running.process)
        yield
        time.sleep((started - time.time()) % (TICK * TICKS))
        busy = (cpu_seconds(running.process) - before) / (time.time() - started)
        figures += [
            Figure(f"100,000 streams on a {TICK} s tick", 100 * busy, "% of a core", 10),
            Figure("The same, most memory", megabytes(running.process, peak=True), "MB"),
        ]


def _seconds_to_start(running):
    started = time.perf_counter()
    running.start()
    return time.perf_counter() - started


def _many_streams():
    packets = _steady(MANY)
    with broker() as mosquitto, daemon(mosquitto) as running:
        running.stop()
        yield Figure("Ready after a warm start", _seconds_to_start(running), "s", 3)
        run_load(mosquitto.port, packets * 3)
        peak = megabytes(running.process, peak=True)
        yield Figure("100,000 live streams, most memory", peak, "MB", 500)
        running.kill()
        yield Figure(
            "Ready with 100,000 streams, after a kill", _seconds_to_start(running), "s", 10
        )
        run_load(mosquitto.port, packets)
        running.stop()
        yield Figure(
            "Ready with 100,000 streams, after a stop", _seconds_to_start(running), "s", 10
        )


def _cost_of_a_message(streams, messages=160_000):
    packets = _steady(streams)
    with broker() as mosquitto, daemon(mosquitto) as running:
        run_load(mosquitto.port, packets)
        before = cpu_seconds(running.process)
        run_load(mosquitto.port, packets * (messages // streams))
        return 1e6 * (cpu_seconds(running.process) - before) / messages


def _ten_times_the_streams():
    many, few = _cost_of_a_message(10_000), _cost_of_a_message(1000)
    yield Row("Processor time for a message, 10,000 streams", many, few, "1,000 streams", "µs", 1)


def _ten_million_readings():
    packets, memory, disk = make_packets(10_000, readings=100), [], []
    with broker() as mosquitto, daemon(mosquitto, decoder='estimates = "message"') as running:
        for _ in range(10):
            run_load(mosquitto.port, packets)
            memory.append(megabytes(running.process, peak=True))
            disk.append(sum(f.stat().st_size for f in (running.folder / "state").iterdir()) / 1e6)
    for what, sizes in (("memory", memory), ("disk", disk)):
        work = f"Growth of {what} from 3 to 10 million readings"
        yield Figure(work, max(sizes) - max(sizes[:3]), "MB", 10)
    yield Figure("Disk after 10 million readings", disk[-1], "MB")


def run():
    figures = list(_many_streams())
    with _ticking(figures):
        figures += [*_ten_times_the_streams(), *_ten_million_readings()]
    return figures
