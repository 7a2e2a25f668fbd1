"""The unit, the image's commands and the broker's configs, moved into a temporary folder."""

import getpass
import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.support.brokers import Client, Mosquitto, free_port
from tests.support.daemons import Daemon, eventually
from tests.support.needs import ROOT, program
from tests.support.pages import ANY_PORT, port_of

DEPLOY = ROOT / "deploy"


def analyse(*arguments):
    command = [program("systemd-analyze"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stderr


def test_systemd_accepts_the_unit_and_finds_it_confined(tmp_path):
    unit, text = tmp_path / "streamhmm.service", (DEPLOY / "streamhmm.service").read_text()
    text = text.replace("/opt/streamhmm/bin/streamhmm", sys.executable)
    unit.write_text(text.replace("/bin/kill", program("true")))
    assert unit.name not in analyse("verify", unit)
    analyse("security", "--offline=true", "--threshold=20", unit)


def test_the_images_health_check_tells_a_live_daemon_from_a_dead_one(tmp_path):
    _, *check = json.loads(re.search(r"    CMD (.*)", (DEPLOY / "Dockerfile").read_text())[1])
    with Mosquitto() as broker, Daemon(tmp_path, broker.url, service=ANY_PORT) as daemon:
        environment = {"STREAMHMM_SERVICE__HTTP": f"0.0.0.0:{port_of(daemon)}"}
        assert subprocess.run([sys.executable, *check], env=environment).returncode == 0
        daemon.stop()
        assert subprocess.run([sys.executable, *check], env=environment).returncode == 1


@contextmanager
def composed_broker(folder, port):
    """The compose file's command and mounts, with `folder` for /mosquitto, on loopback."""
    service = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["mosquitto"]

    def moved(text):
        text = text.replace("listener 1883", f"listener {port} 127.0.0.1\nuser {getpass.getuser()}")
        return text.replace("/mosquitto/", f"{folder}/").replace("$$", "$")

    (folder / "data").mkdir(parents=True, exist_ok=True)
    for source, target, *is_file in (volume.split(":") for volume in service["volumes"]):
        if is_file:
            Path(moved(target)).parent.mkdir(exist_ok=True)
            Path(moved(target)).write_text(moved((DEPLOY / source).read_text()))
    path = f"{Path(program('mosquitto')).parent}:{os.environ['PATH']}"
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            map(moved, service["command"]),
            env={"MQTT_PASSWORD": "a $ecret", "PATH": path},
            stderr=log,
        )
    try:
        eventually(lambda: " running" in (folder / "log").read_text() or process.poll())
        assert process.poll() is None, (folder / "log").read_text()
        yield
    finally:
        process.terminate()
        process.wait()


def test_the_composed_broker_wants_a_login_and_keeps_readings_across_its_restart(tmp_path):
    port, login = free_port(), {"username": "streamhmm", "password": "a $ecret"}
    overrides = {f"STREAMHMM_BROKER__{key.upper()}": value for key, value in login.items()}
    daemon = Daemon(tmp_path / "daemon", f"mqtt://127.0.0.1:{port}", environment=overrides)
    with composed_broker(tmp_path / "broker", port):
        stranger = [program("mosquitto_pub"), "-h", "127.0.0.1", "-p", str(port), "-t", "s/1", "-n"]
        assert b"not authorised" in subprocess.run(stranger, capture_output=True).stderr
        with daemon:
            daemon.stop()
        with Client(port, **login) as sensor:
            for number in range(1500):  # more than Mosquitto's default queue holds
                sensor.publish("s/1", "a", qos=number % 2, wait=False)
            sensor.publish("s/1", "b")

    with (
        composed_broker(tmp_path / "broker", port),
        Client(port, "streamhmm/d/1/estimate", **login) as client,
        daemon,
    ):
        client.wait_for(lambda messages: messages and messages[-1].json["step"] == 1500)
