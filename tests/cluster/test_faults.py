"""Three servers and three workers under load, and each fault in turn.

STREAMHMM_FAULT_ROUNDS=10 repeats the faults, and restarts the server each time.
"""

import json
import os
import random
import signal
import threading
import time
from collections import defaultdict

import numpy as np
import pytest
from hmmlearn import hmm

from tests.support.brokers import Client
from tests.support.daemons import eventually
from tests.support.engines import GAUSSIANS, joined_path
from tests.support.nats import Cluster

ROUNDS = int(os.environ.get("STREAMHMM_FAULT_ROUNDS", "1"))
PARTITIONS, STREAMS = 6, 24


class Devices(threading.Thread):
    """Each reading is sent until it is confirmed, and has an id in case that takes two tries."""

    def __init__(self, client):
        super().__init__(daemon=True)
        self.sent, self._client, self._done = defaultdict(list), client, threading.Event()

    def run(self):
        noise = random.Random(7)
        while not self._done.wait(0.08):
            for stream in range(STREAMS):
                values = self.sent[stream]
                values.append(round(noise.gauss(5, 0.3), 6))
                reading = json.dumps({"v": values[-1], "id": len(values)})
                self._client.publish(f"s/{stream}", reading, wait=stream == STREAMS - 1)

    def finish(self):
        self._done.set()
        self.join()


def offline_viterbi(values):
    model = hmm.GaussianHMM(2, init_params="")
    model.startprob_, model.transmat_ = np.full(2, 0.5), np.array([[0.9, 0.1], [0.2, 0.8]])
    model.means_, model.covars_ = np.array([[0.0], [10.0]]), np.ones((2, 1))
    return [f"s{state}" for state in model.predict(np.array(values)[:, None])]


def by_stream(messages):
    found = defaultdict(list)
    for message in list(messages):
        found[int(message.topic.split("/")[2])].append(message.json)
    return found


def shared_evenly(workers):
    counts = [worker.partitions() for worker in workers]
    return sum(counts) == PARTITIONS and max(counts) - min(counts) <= 1


def is_replicated(cluster):
    """Every server has the five MQTT streams, the bucket and the journals, as one of three."""
    copies = [
        [each["config"]["num_replicas"] for each in server.streams().values()]
        for server in cluster.servers
    ]
    return copies == [[3] * (6 + PARTITIONS)] * 3


def leader_of_the_log(cluster):
    return cluster.servers[0].streams()["$MQTT_msgs"]["cluster"].get("leader")


def retained(cluster, server):
    """What a late subscriber is told: the status, and each stream's step and state."""
    with Client(cluster.servers[server].mqtt_port) as late:
        for topic in ("streamhmm/d/+/state", "streamhmm/status"):
            late.subscribe(topic, qos=0)  # with a server down, one at QoS 1 may be refused
        late.wait_for(lambda got: len({each.topic for each in got}) > STREAMS)
        states = by_stream(late.on("streamhmm/d/+/state"))
        newest = {stream: (got[-1]["step"], got[-1]["state"]) for stream, got in states.items()}
        return late.on("streamhmm/status")[-1].payload, newest


def all_streams_move(devices, paths):
    """Wait until every stream's path covers a reading that has yet to be sent."""
    goal, seen, ahead = len(devices.sent[0]) + 1, len(paths.messages), set()

    def check():
        nonlocal seen
        news = paths.messages[seen:]
        seen += len(news)
        ahead.update(message.topic for message in news if message.json["end"] > goal)
        return len(ahead) == STREAMS

    eventually(check, timeout=120)


@pytest.mark.timeout(600 * ROUNDS)
def test_no_fault_loses_a_reading_or_counts_one_twice(tmp_path):
    decoder = {"decoder": "traceback_every = 8", "input": 'field = "v"\nid_field = "id"'}
    with Cluster(tmp_path, 3, PARTITIONS, model=GAUSSIANS, **decoder) as cluster:
        cluster.configure()
        cluster.servers[0].start()
        first = cluster.worker(wait=False)
        first.wait_for("no connection")
        for server in cluster.servers[1:]:
            server.start()
        first.wait_for("ready")
        eventually(lambda: is_replicated(cluster))

        # The worst server to lose is the one that leads the log.
        doomed = int(eventually(lambda: leader_of_the_log(cluster)).removeprefix("n"))
        near, far = (number for number in range(3) if number != doomed)
        workers = [first, cluster.worker(near, wait=False), cluster.worker(far, wait=False)]
        paths = cluster.client(server=near, client_id="paths")
        eventually(lambda: paths.subscribe("streamhmm/d/+/path"))  # refused during an election
        devices = Devices(cluster.client(server=far))
        devices.start()

        for round in range(ROUNDS):
            eventually(lambda: shared_evenly(workers))
            all_streams_move(devices, paths)
            workers.pop(0).kill()
            started = time.monotonic()
            all_streams_move(devices, paths)
            print(f"a killed worker's streams resumed in {time.monotonic() - started:.1f}s")

            workers[0].process.send_signal(signal.SIGSTOP)
            eventually(lambda: shared_evenly(workers[1:]))
            all_streams_move(devices, paths)
            workers[0].process.send_signal(signal.SIGCONT)
            workers.append(cluster.worker((near, far)[round % 2]))
            eventually(lambda: shared_evenly(workers))

            cluster.servers[doomed].kill()
            started = time.monotonic()
            all_streams_move(devices, paths)
            print(f"after a killed server, all resumed in {time.monotonic() - started:.1f}s")
            if round + 1 < ROUNDS:
                cluster.servers[doomed].start()

        devices.finish()
        commands = cluster.client(server=far)
        for stream in range(STREAMS):
            commands.publish(f"streamhmm/d/{stream}/command", "end")

        def whole_paths():
            # NATS may redeliver to our subscriber out of order.
            found = {
                stream: sorted(pieces, key=lambda piece: piece["start"])
                for stream, pieces in by_stream(paths.messages).items()
            }
            is_whole = all(
                any(piece["reason"] == "ended" for piece in pieces)
                and {piece["start"] for piece in pieces} <= {0, *(p["end"] for p in pieces)}
                for pieces in found.values()
            )
            time.sleep(0.2)
            return is_whole and found

        for stream, pieces in eventually(whole_paths, timeout=90).items():
            assert joined_path(pieces) == {1: offline_viterbi(devices.sent[stream])}

        # The servers pass retained messages among themselves some time after confirming them.
        changes = {stream: last_change(values) for stream, values in devices.sent.items()}
        eventually(lambda: retained(cluster, near) == (b"online", changes))

        def is_trimmed():
            log = cluster.servers[near].streams()["$MQTT_msgs"]["state"]
            return log["messages"] < log["last_seq"] / 10

        eventually(is_trimmed)
        print(f"{sum(map(len, devices.sent.values()))} readings")


def last_change(values):
    belief, change = np.full(2, 0.5), (0, None)
    for step, value in enumerate(values):
        belief = belief * np.exp(-0.5 * (value - np.array([0, 10])) ** 2)
        if (state := f"s{belief.argmax()}") != change[1]:
            change = step, state
        belief = belief / belief.sum() @ np.array([[0.9, 0.1], [0.2, 0.8]])
    return change
