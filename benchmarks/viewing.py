"""What looking costs: the live page beside no page at all, a picture, and `--help`."""

import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import tomli_w

from benchmarks import decode_file
from benchmarks.daemon import broker, cpu_seconds, daemon
from benchmarks.harness import Figure, fastest
from benchmarks.load import make_packets, run_load
from tests.support.pages import get

ROUNDS = 7
PAGE = ["/api/overview", "/api/streams", "/api/stream?decoder=bench&name=0"]


@contextmanager
def _page_open(running):
    """The page's requests, each once a second. A browser here would compete for the processor."""
    closed = threading.Event()

    def poll():
        while not closed.is_set():
            assert [get(running, path).json for path in PAGE][-1]["chart"]
            closed.wait(1)

    with ThreadPoolExecutor(1) as pool:
        polling = pool.submit(poll)
        try:
            yield
        finally:
            closed.set()
            polling.result()


def _costs(mosquitto, running, packets):
    """Seconds for a message: on the clock, and of the daemon's processor time."""
    before = cpu_seconds(running.process)
    rate = run_load(mosquitto.port, packets).messages_per_second
    return 1 / rate, (cpu_seconds(running.process) - before) / len(packets)


def _page():
    packets, watched, unwatched = make_packets(40_000), [], []
    with (
        broker() as first,
        broker() as second,
        daemon(first) as with_page,
        daemon(second, service="http = false") as without,
    ):
        run_load(first.port, packets)
        run_load(second.port, packets)
        for _ in range(ROUNDS):
            with _page_open(with_page):
                watched.append(_costs(first, with_page, packets))
            unwatched.append(_costs(second, without, packets))
    (ours, our_cpu), (bare, bare_cpu) = (
        map(min, zip(*c, strict=True)) for c in (watched, unwatched)
    )
    yield Figure("Page open, throughput lost", 100 * (1 - bare / ours), "%", 5)
    yield Figure("Page open, more processor time", 100 * (our_cpu / bare_cpu - 1), "%")


def _seconds(*arguments):
    command = [sys.executable, "-m", "streamhmm", *arguments]
    return fastest(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))[0]


def _plot():
    with tempfile.TemporaryDirectory() as folder:
        model, table, picture = (Path(folder, name) for name in ("m.toml", "t.csv", "p.png"))
        model.write_text(tomli_w.dumps(decode_file.MODEL))
        decode_file.write_table(table, 1_000_000)
        return Figure(
            "plot of a million rows", _seconds("plot", model, table, "-o", picture), "s", 10
        )


def run():
    return [*_page(), _plot(), Figure("--help", _seconds("--help"), "s", 0.3)]
