"""A worker's processor time for a message, beside the single daemon's, on one NATS server."""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.daemon import MODEL, broker, config_text, cpu_seconds, daemon
from benchmarks.harness import Figure, Row
from benchmarks.load import make_packets, run_load
from tests.support.daemons import Daemon, eventually
from tests.support.nats import Cluster

PARTITIONS, RATE = 16, 3000


@contextmanager
def _cluster():
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster(Path(folder), 1, PARTITIONS, config_text(service="http = false"), MODEL) as cluster,
    ):
        yield cluster


def _costs(port, programs, packets, **load):
    """Microseconds for a message: of these programs' processor time, and by the clock."""
    run_load(port, packets[:2000])
    before = sum(cpu_seconds(each.process) for each in programs)
    rate = run_load(port, packets, **load).messages_per_second
    busy = sum(cpu_seconds(each.process) for each in programs) - before
    return 1e6 * busy / len(packets), 1e6 / rate


def _workers(count, packets, **load):
    with _cluster() as cluster:
        cluster.start()
        workers = [cluster.worker(wait=False) for _ in range(count)]
        eventually(lambda: all(each.partitions() == PARTITIONS // count for each in workers))
        return _costs(cluster.servers[0].mqtt_port, workers, packets, window=8000, **load)


def _daemon_on_nats(packets, **load):
    with _cluster() as cluster:
        (server,) = cluster.start(lines="").servers
        with Daemon(cluster.folder / "daemon", server.mqtt_url, cluster.decoders, MODEL) as running:
            return _costs(server.mqtt_port, [running], packets, **load)


def _daemon_on_mosquitto(packets):
    with broker() as mosquitto, daemon(mosquitto) as running:
        return _costs(mosquitto.port, [running], packets)


def _failover():
    with _cluster() as cluster:
        cluster.start()
        doomed, heir = cluster.worker(), cluster.worker()
        eventually(lambda: heir.partitions() == PARTITIONS // 2)
        doomed.kill()
        started = time.perf_counter()
        run_load(cluster.servers[0].mqtt_port, make_packets(100))
        return time.perf_counter() - started


def run():
    packets = make_packets(60_000)
    (one, pace), (four, _) = _workers(1, packets), _workers(4, packets)
    paced = packets[: 5 * RATE]
    paced_one, paced_four = (_workers(count, paced, rate=RATE)[0] for count in (1, 4))
    paced_daemon = _daemon_on_nats(paced, rate=RATE)[0]
    steady, flat_out = f"processor time for a message at {RATE:,} a second", "the same, flat out"
    return [
        Row(f"Worker, {steady}", paced_one, paced_daemon, "daemon on NATS", "µs", 1),
        Row(f"Worker, {flat_out}", one, _daemon_on_nats(packets)[0], "daemon on NATS", "µs", 1),
        Row(f"Worker, {flat_out}", one, _daemon_on_mosquitto(packets)[0], "on Mosquitto", "µs"),
        Row(f"Four workers, {steady}", paced_four, paced_one, "one worker", "µs", 1),
        Row(f"Four workers, {flat_out}", four, one, "one worker", "µs", 1),
        Figure("Cluster of one server and one worker, a message at QoS 1", pace, "µs"),
        Figure("Cluster, a killed worker's streams resume", _failover(), "s", 15),
    ]
