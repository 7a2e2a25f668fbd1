"""The daemon, with crash safety on, beside the scripts that people write in its place.

`broker`, `daemon`, `cpu_seconds` and `megabytes` serve the other benchmarks of the service too.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.harness import Figure, Row
from benchmarks.load import make_packets, run_load
from benchmarks.peers import model
from tests.support.brokers import Client, Mosquitto, free_port
from tests.support.daemons import Daemon

MODEL = f"""
states = {json.dumps(model.STATES)}
transitions = {model.TRANSITIONS.tolist()}
[emissions.v]
family = "gaussian"
mean = {model.MEAN.tolist()}
std = {model.STD.tolist()}
"""
STREAMS = 100


def broker(in_flight=1000):
    """Mosquitto as the guarantees ask for it, for a `with` block. Its own `in_flight` is 20."""
    return Mosquitto(f"max_inflight_messages {in_flight}", max_queued_messages=1_000_000)


def config_text(decoder="", input="", service=""):
    """The defaults, but for a free port to serve the page on."""
    if "http =" not in service:
        service += f'\nhttp = "127.0.0.1:{free_port()}"'
    return (
        f'[service]\n{service}\n[decoders.bench]\nmodel = "model.toml"\n{decoder}\n'
        f'[decoders.bench.inputs.v]\ntopic = "bench/{{stream}}/value"\nfield = "v"\n{input}\n'
    )


@contextmanager
def daemon(mosquitto, protocol="5", environment=None, **parts):
    """A ready daemon with an empty store. `parts` are lines for `config_text`."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Daemon(
            Path(folder),
            mosquitto.url,
            config_text(**parts),
            MODEL,
            broker=f'protocol = "{protocol}"',
            environment=environment,
        ) as running,
    ):
        yield running


def cpu_seconds(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def megabytes(process, peak=False):
    """Resident memory, now or at its highest."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0]) * 1024 / 1e6


@contextmanager
def _script(name, mosquitto, protocol):
    command = [sys.executable, "-m", f"benchmarks.peers.{name}_script", str(mosquitto.port)]
    with subprocess.Popen([*command, protocol], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.kill()


def _answer(port):
    """What the decoder on this broker makes of one more reading for each stream."""
    with Client(port, model.OUTPUT_FILTER) as client:
        for stream in range(STREAMS):
            client.publish(model.INPUT_FILTER.replace("+", str(stream)), '{"v": 7.0}', wait=False)
        client.wait_for(lambda messages: len(messages) == STREAMS)
        estimates = [message.json for message in sorted(client.messages)]
    return [[e["step"], e["log_likelihood"], *e["probabilities"].values()] for e in estimates]


def _microseconds(port, packets, **options):
    return 1e6 / run_load(port, packets, **options).messages_per_second


def _race(work, packets, protocol, peers, in_flight=1000, **parts):
    """Both sides get the same packets, and must end with the same beliefs."""
    with broker(in_flight) as mosquitto, daemon(mosquitto, protocol, **parts):
        ours, our_answer = _microseconds(mosquitto.port, packets), _answer(mosquitto.port)
    for name, target in peers.items():
        with broker(in_flight) as mosquitto, _script(name, mosquitto, protocol):
            theirs = _microseconds(mosquitto.port, packets)
            np.testing.assert_allclose(our_answer, _answer(mosquitto.port), rtol=1e-9, atol=1e-12)
        yield Row(f"Daemon, MQTT {protocol}, {work}", ours, theirs, f"{name} script", "µs", target)


def _beside_the_broker_alone():
    packets = make_packets(100_000)
    with broker() as mosquitto:
        ceiling = _microseconds(mosquitto.port, packets, output=model.INPUT_FILTER)
        with daemon(mosquitto) as running:
            before = cpu_seconds(running.process)
            ours = _microseconds(mosquitto.port, packets)
            busy = cpu_seconds(running.process) - before
    yield Row("Daemon, MQTT 5, a message", ours, ceiling, "Mosquitto alone", "µs")
    yield Figure("Daemon, its own processor time for a message", 1e6 * busy / len(packets), "µs")


def _at_leisure():
    with broker() as mosquitto, daemon(mosquitto) as running:
        before, seconds = cpu_seconds(running.process), 6
        time.sleep(seconds)
        idle = (cpu_seconds(running.process) - before) / seconds
        p99 = np.percentile(run_load(mosquitto.port, make_packets(5000), rate=1000).latencies, 99)
    yield Figure("Daemon, reading to estimate at 1,000 a second, p99", 1000 * p99, "ms", 5)
    yield Figure("Daemon, idle", 100 * idle, "% of a core", 0.5)


def _first_start():
    with tempfile.TemporaryDirectory() as cache, broker() as mosquitto:
        started = time.perf_counter()
        with daemon(mosquitto, environment={"NUMBA_CACHE_DIR": cache}) as running:
            seconds = time.perf_counter() - started
            assert running.events("compiling"), "it did not say why it waits"
    yield Figure("Daemon, first start with an empty kernel cache", seconds, "s", 15)


def run():
    single, restless = make_packets(30_000), make_packets(20_000, restless=True)
    batches = make_packets(2500, readings=100)
    return [
        *_race("a message", single, "3.1.1", {"aiomqtt": 4, "gmqtt": None}),
        *_race("a message", single, "5", {"aiomqtt": 3, "gmqtt": None}),
        *_race("20 in flight", single[:20_000], "3.1.1", {"aiomqtt": None}, in_flight=20),
        *_race("a new state every other step", restless, "5", {"aiomqtt": None}),
        *_race("100 readings", batches, "5", {"gmqtt": 6}, decoder='estimates = "message"'),
        *_beside_the_broker_alone(),
        *_at_leisure(),
        *_first_start(),
    ]
