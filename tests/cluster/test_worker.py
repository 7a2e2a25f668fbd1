"""Workers as processes, against one real NATS server."""

import asyncio
import json
import time
from urllib.request import ProxyHandler, build_opener

import pytest

from streamhmm.cluster import servers
from streamhmm.config.broker import BrokerConfig
from streamhmm.errors import InputError
from tests.support.brokers import Certificates, free_port
from tests.support.daemons import beliefs, eventually, wait_for
from tests.support.engines import ABB, GAUSSIANS, M, config_text, joined_path, payloads
from tests.support.nats import Cluster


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
        client.wait_for(lambda got: any(b'"ended"' in each.payload for each in got))
        assert joined_path(payloads(client.messages, "path")) == {1: ["s1"] * 3}
        assert beliefs(client, 3) == ABB
        assert wait_for(client, "errors", 1)[0]["topic"] == "s/1/y"
        assert {each.qos for each in client.on("streamhmm/d/1/path")} == {1}
        late = cluster.client("streamhmm/d/1/state")
        assert wait_for(late, "state", 1)[0]["state"] == "s1"
        assert late.messages[0].retain
        raw.wait_for(lambda got: len(got) >= len(sent))  # they are passed on after the results
        assert [each[:2] for each in raw.messages] == [each[:2] for each in sent]

        assert status(cluster) == b"online"
        assert worker.stop() == 0
        assert status(cluster) == b"offline"
        assert {json.loads(line)["level"] for line in worker.log.splitlines()} == {
            "info",
            "warning",
        }
        eventually(lambda: cluster.servers[0].streams()["$MQTT_msgs"]["state"]["messages"] == 0)


def test_status_is_online_until_the_last_worker_has_gone(tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.start()
        workers = [cluster.worker(wait=False) for _ in range(5)]
        eventually(lambda: all(each.events("ready") for each in workers))
        watcher = cluster.client("streamhmm/status")

        def heard():
            return [message.payload for message in watcher.messages]

        def keeper():
            """Of the will, once there is only one. It leaves `workers`."""
            (found,) = eventually(
                lambda: len(all := [each for each in workers if each.has_will()]) == 1 and all
            )
            workers.remove(found)
            return found

        first = keeper()
        workers.pop().kill()
        assert first.stop() == 0
        second = keeper()
        assert set(heard()) == {b"online"}
        second.kill()
        eventually(lambda: b"offline" in heard() and heard()[-1] == b"online")
        assert status(cluster) == b"online"
        keeper().kill()
        workers.pop().kill()  # perhaps in the midst of its answer
        eventually(lambda: status(cluster) == b"offline")
        time.sleep(0.3)
        assert status(cluster) == b"offline"


def test_more_streams_can_fall_due_than_one_call_takes(tmp_path):
    parts = {"decoder": 'traceback_after = "2s"\nestimates = "off"', "topic": "bus"}
    parts["input"] = 'stream_field = "id"\nfield = "v"'
    with Cluster(tmp_path, partitions=1, model=GAUSSIANS, **parts) as cluster:
        cluster.start().worker()
        client = cluster.client()
        client.subscribe("streamhmm/d/+/path", qos=0)
        client.publish("bus", json.dumps([{"id": n // 2, "v": 0} for n in range(2 * 4200)]))
        client.wait_for(lambda got: len(got) >= 4200, timeout=60)
        assert len({each.topic for each in client.messages}) == 4200


def test_a_device_with_stale_times_does_not_stop_the_others_ticks(tmp_path):
    parts = {"decoder": 'tick = "200ms"', "input": 'hold = "forever"\nfield="v"\ntime_field="t"'}
    with Cluster(tmp_path, partitions=1, **parts) as cluster:
        cluster.start().worker()
        client = cluster.client("streamhmm/d/1/estimate")
        for stream in "12":
            client.publish(f"s/{stream}", json.dumps({"v": "a", "t": time.time()}))
        wait_for(client, "estimate", 2)

        def ticks_on():
            client.publish("s/2", json.dumps({"v": "a", "t": time.time() - 30}))
            time.sleep(0.1)
            return len(client.messages) > 10

        eventually(ticks_on)


def test_readings_wait_for_a_worker_and_keep_the_ticks_in_which_they_came(tmp_path):
    parts = {"decoder": 'tick = "1s"', "input": 'hold = "0s"'}
    with Cluster(tmp_path, partitions=1, **parts) as cluster:
        assert cluster.start().worker().stop() == 0
        client = cluster.client("streamhmm/#")
        client.publish("s/1", "a", qos=0)
        time.sleep(2.5)
        client.publish("s/1", "b")
        worker = cluster.worker()
        surprises = [each["surprise"] for each in wait_for(client, "estimate", 5)]
        with_evidence = [step for step, surprise in enumerate(surprises) if surprise > 1e-9]
        assert len(with_evidence) == 2 and with_evidence[0] == 0 and with_evidence[1] >= 2

        # Ticks that only the clock made are replayed too.
        worker.kill()
        before = len(payloads(client.messages, "estimate"))
        cluster.worker()
        steps = [each["step"] for each in wait_for(client, "estimate", before + 3)]
        assert steps == sorted(set(steps))
        client.publish("streamhmm/d/1/command", "end")
        client.wait_for(lambda got: any(b'"ended"' in each.payload for each in got))
        assert len(joined_path(payloads(client.messages, "path"))[1]) > steps[-1]


def test_a_changed_model_carries_beliefs_over_and_changed_topics_wait_for_the_servers(tmp_path):
    with Cluster(tmp_path) as cluster:
        worker, client = cluster.start().worker(), cluster.client("streamhmm/#")
        client.publish("s/1", "a")
        beliefs(client, 1)
        blind = M.replace("[[0.8, 0.2], [0.3, 0.7]]", "[[0.5, 0.5], [0.5, 0.5]]")
        worker.write(cluster.config, blind)
        assert worker.reload()["event"] == "reloaded"
        client.publish("s/1", "b")
        assert beliefs(client, 2)[1] == pytest.approx(0.2 + 0.7 * ABB[0], abs=1e-6)

        cluster.decoders = cluster.decoders.replace("s/{stream}", "t/{stream}")
        worker.write(cluster.config, blind)
        assert "mappings for other topics" in worker.reload()["cause"]
        cluster.configure()
        cluster.servers[0].reload()
        assert worker.reload()["event"] == "reloaded"
        client.publish("t/1", "b")
        beliefs(client, 3)

        worker.stop()
        cluster.model = M.replace('"s0", "s1"', '"low", "high"')
        cluster.worker()
        assert joined_path(wait_for(client, "path", 1))[1] == ["s0"] * 3


def test_what_topics_cannot_split_is_served_whole(tmp_path):
    config = config_text(service="http = false", topic="bus", input='stream_field="id"\nfield="v"')
    with Cluster(tmp_path, config=config) as cluster:
        cluster.start().worker()
        client = cluster.client("streamhmm/#")
        for value in "abb":
            client.publish("bus", json.dumps({"id": "room 1.2", "v": value}))
        assert beliefs(client, 3, stream="room%201.2") == ABB
        client.publish("streamhmm/d/room%201.2/command", "end")
        assert joined_path(wait_for(client, "path", 1, stream="room%201.2")) == {1: ["s1"] * 3}


def test_qos_2_counts_once_and_dots_stay_in_topics_and_names(tmp_path):
    names = [f"10.0.{number}." for number in range(12)]  # some in each partition
    with Cluster(tmp_path, topic="v1.2/{stream}") as cluster:
        cluster.start().worker()
        client, raw = cluster.client("streamhmm/#"), cluster.client("v1.2/#")
        for name in names:
            for qos, value in zip((2, 0, 2), "abb", strict=True):
                client.publish(f"v1.2/{name}", value, qos)
            client.publish(f"streamhmm/d/{name}/command", "end", qos=2)
        for name in names:
            assert joined_path(wait_for(client, "path", 1, stream=name)) == {1: ["s1"] * 3}
            assert beliefs(client, 3, stream=name) == ABB
        raw.wait_for(lambda got: len(got) >= 3 * len(names))
        assert sorted(each.topic for each in raw.messages) == sorted(
            3 * [f"v1.2/{n}" for n in names]
        )


async def test_a_server_before_2_10_is_refused():
    async def greet(reader, writer):
        writer.write(b'INFO {"version":"2.9.10","max_payload":1024}\r\n')
        await reader.readuntil(b"PING\r\n")
        writer.write(b"PONG\r\n")
        await reader.read()
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1", 0) as old:
        with pytest.raises(InputError, match=r"is version 2\.9; a cluster needs 2\.10"):
            await servers.connect(
                f"nats://127.0.0.1:{old.sockets[0].getsockname()[1]}", BrokerConfig()
            )


def test_home_assistant_is_told_again_when_it_starts(tmp_path):
    config = config_text(service="http = false\nhome_assistant = true")
    with Cluster(tmp_path, config=config) as cluster:
        cluster.start().worker()
        client = cluster.client("homeassistant/sensor/#")
        for stream in range(4):
            client.publish(f"s/{stream}", "a")
        client.wait_for(lambda got: len(got) == 8)
        client.publish("homeassistant/status", "online")
        client.wait_for(lambda got: len(got) == 16)


def test_a_server_that_restarts_loses_nothing(tmp_path):
    with Cluster(tmp_path) as cluster:
        worker, client = cluster.start().worker(), cluster.client("streamhmm/#")
        client.publish("s/1", "a")
        beliefs(client, 1)
        cluster.servers[0].kill()
        cluster.servers[0].start()
        client = cluster.client("streamhmm/#")
        for payload in "bb":
            client.publish("s/1", payload)
        worker.wait_for("ready", 2)
        assert beliefs(client, 2) == ABB[1:]


def test_a_worker_serves_its_health_and_metrics(tmp_path):
    port = free_port()
    with Cluster(tmp_path, config=config_text(service=f'http = "127.0.0.1:{port}"')) as cluster:
        cluster.start().worker()
        client, get = cluster.client("streamhmm/#"), build_opener(ProxyHandler({})).open
        client.publish("s/1", "a")
        beliefs(client, 1)
        with get(f"http://127.0.0.1:{port}/readyz") as ready:
            assert ready.status == 200
        with get(f"http://127.0.0.1:{port}/metrics") as metrics:
            assert b'streamhmm_steps_total{decoder="d"} 1' in metrics.read()


def refusal(worker):
    assert worker.process.wait(60) == 2
    return worker.log


def test_wrong_mappings_are_named(tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.start(lines="")
        assert "has no mappings" in refusal(cluster.worker(wait=False))
        cluster.configure()
        cluster.servers[0].reload()
        cluster.worker().stop()
        cluster.partitions = 5
        assert "mappings for 4 partitions, not 5" in refusal(cluster.worker(wait=False))
        cluster.configure()
        cluster.servers[0].reload()
        assert "the stored streams are in 4" in refusal(cluster.worker(wait=False))


def test_a_login_works_and_is_never_logged(tmp_path):
    with Cluster(tmp_path, login="me:hunter%2F2@") as cluster:
        login = '\nauthorization { user: me, password: "hunter/2" }'
        worker = cluster.start(cluster.mappings() + login).worker()
        client = cluster.client("streamhmm/#", username="me", password="hunter/2")
        client.publish("s/1", "a")
        assert beliefs(client, 1) == ABB[:1]
        worker.stop()
        assert "hunter" not in worker.log
        worker.write(cluster.config.replace("hunter", "hunter3"))
        assert "refused the login" in refusal(worker.start(wait=False))
        assert "hunter" not in worker.log


def test_tls_is_verified_and_never_skipped(tmp_path):
    keys = Certificates(tmp_path)
    files = f'cert_file: "{keys.server_cert}", key_file: "{keys.server_key}"'
    with Cluster(tmp_path) as cluster:
        (server,) = cluster.start().servers
        worker = cluster.worker(wait=False)
        worker.kill()
        worker.write(cluster.config.replace("nats://", "tls://"))
        assert "secure connection" in worker.start(False).wait_for("no connection")[0]["cause"]
        server.kill()
        listener = f'mqtt {{ listen: "127.0.0.1:{server.mqtt_port}", tls {{ {files} }} }}'
        cluster.start(f"{cluster.mappings()}\ntls {{ {files} }}\n{listener}")
        eventually(lambda: "CERTIFICATE_VERIFY_FAILED" in worker.log)
        worker.kill()
        secure = f'"mqtts://127.0.0.1:{server.mqtt_port}"\nca_file = "{keys.ca_file}"'
        worker.config.write_text(worker.config.read_text().replace(f'"{server.mqtt_url}"', secure))
        assert worker.start().partitions() == 4
