"""A real RabbitMQ with its MQTT plugin. All its ports are free ones on the loopback address."""

import os
import signal
import subprocess
from contextlib import suppress

from tests.support.brokers import Broker, free_ports
from tests.support.needs import program


class RabbitMQ(Broker):
    def __init__(self):
        self._programs = program("epmd"), program("rabbitmq-server")
        super().__init__()
        self.plain_port, self._epmd_port, self._peer_port = free_ports(3)
        self._epmd = None
        (self.folder / "plugins").write_text("[rabbitmq_mqtt].\n")
        (self.folder / "rabbitmq.conf").write_text(
            "listeners.tcp = none\n"
            f"mqtt.listeners.tcp.1 = 127.0.0.1:{self.plain_port}\n"
            "distribution.listener.interface = 127.0.0.1\n"
            "log.console = true\nlog.file = false\n"
        )

    def start(self):
        # Erlang would start an epmd of its own, which outlives it and listens everywhere.
        epmd, server = self._programs
        self._epmd = subprocess.Popen(
            [epmd, "-address", "127.0.0.1", "-port", str(self._epmd_port)]
        )
        settings = {
            "HOME": self.folder,
            "ERL_EPMD_PORT": self._epmd_port,
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_FLAGS": "-start_epmd false +S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
            "RABBITMQ_NODENAME": "test@localhost",
            "RABBITMQ_DIST_PORT": self._peer_port,
            "RABBITMQ_CONFIG_FILE": self.folder / "rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": self.folder / "plugins",
            "RABBITMQ_MNESIA_BASE": self.folder / "data",
            "RABBITMQ_LOG_BASE": self.folder / "logs",
        }
        environment = os.environ | {name: str(value) for name, value in settings.items()}
        self._run([server], "Server startup complete", env=environment, start_new_session=True)

    def stop(self, *, kill=True):
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)  # the script, and Erlang under it
        super().stop(kill=True)
        if self._epmd:
            self._epmd.kill()
            self._epmd.wait()
