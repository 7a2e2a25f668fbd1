"""Workers as processes, against one real NATS server."""

import json

from tests.support.daemons import eventually
from tests.support.engines import joined_path, payloads
from tests.support.nats import Cluster

ABB = [0.727273, 0.410526, 0.213610]


def wait_for(client, kind, count, **where):
    client.wait_for(lambda got: len(payloads(got, kind, **where)) >= count)
    return payloads(client.messages, kind, **where)


def beliefs(client, count, **where):
    estimates = wait_for(client, "estimate", count, **where)
    return [round(each["probabilities"]["s0"], 6) for each in estimates]


def status(cluster):
    return cluster.client("streamhmm/status").wait_for(list)[0].payload


def test_subscribers_see_what_a_single_daemon_gives_and_the_raw_readings(tmp_path):
    with Cluster(tmp_path, topic="s/{stream}/#") as cluster:
        worker = cluster.start().worker()
        client, raw = cluster.client("streamhmm/#"), cluster.client("s/#")
        sent = [("s/1", b"a", 0), ("s/1//x/", b"b", 1), ("s/1/y", b"\xff", 1), ("s/1/y", b"b", 0)]
        for topic, payload, qos in sent:
            client.publish(topic, payload, qos)
        client.publish("streamhmm/d/1/command", "end")
        assert joined_path(wait_for(client, "path", 1)) == {1: ["s1"] * 3}
        assert beliefs(client, 3) == ABB
        assert wait_for(client, "errors", 1)[0]["topic"] == "s/1/y"
        assert {each.qos for each in client.on("streamhmm/d/1/path")} == {1}
        late = cluster.client("streamhmm/d/1/state")
        assert wait_for(late, "state", 1)[0]["state"] == "s1"
        assert late.messages[0].retain
        assert [each[:2] for each in raw.messages] == [each[:2] for each in sent]

        assert status(cluster) == b"online"
        assert worker.stop() == 0
        assert status(cluster) == b"offline"
        assert {json.loads(line)["level"] for line in worker.log.splitlines()} == {
            "info",
            "warning",
        }
        eventually(lambda: cluster.servers[0].streams()["$MQTT_msgs"]["state"]["messages"] == 0)
