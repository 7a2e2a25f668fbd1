"""Real NATS servers on loopback ports, with JetStream and MQTT, and workers to run on them."""

import json
import re
import signal
import subprocess
from contextlib import ExitStack
from functools import cache
from urllib.request import ProxyHandler, build_opener

from streamhmm.cluster.layout import Layout
from streamhmm.files.config import load
from tests.support.brokers import Broker, Client, free_ports
from tests.support.daemons import Daemon, eventually
from tests.support.engines import M, config_text
from tests.support.needs import absent, program


@cache
def nats_server():
    path = program("nats-server")
    version = re.search(r"(\d+)\.(\d+)", subprocess.check_output([path, "-v"], text=True))
    if tuple(map(int, version.groups())) < (2, 10):
        absent("nats-server is older than 2.10")
    return path


class Nats(Broker):
    """One server with no mappings, as a single daemon's broker."""

    def __init__(self, ack_wait="30s", newer=False):
        self._program = program("nats-server-newer") if newer else nats_server()
        # 2.10.27 never sends again what it was handing over just as the connection closed.
        self.loses_at_a_close = not newer
        super().__init__()
        self.plain_port, port = free_ports(2)
        (self.folder / "nats.conf").write_text(
            f'server_name: n\nlisten: "127.0.0.1:{port}"\n'
            f'jetstream {{ store_dir: "{self.folder}" }}\n'
            f'mqtt {{ listen: "127.0.0.1:{self.plain_port}", ack_wait: "{ack_wait}" }}\n'
        )

    def start(self):
        self._run([self._program, "-c", self.folder / "nats.conf"], "Server is ready")


class Server:
    def __init__(self, folder, ports):
        self.folder, self.process = folder, None
        self.port, self.mqtt_port, self.route_port, self._monitor_port = ports
        self.mqtt_url = f"mqtt://127.0.0.1:{self.mqtt_port}"
        folder.mkdir(parents=True)

    def write(self, peers, lines):
        routes = ", ".join(
            f'"nats://127.0.0.1:{peer.route_port}"' for peer in peers if peer is not self
        )
        cluster = (
            f'cluster {{ name: c, listen: "127.0.0.1:{self.route_port}", routes: [{routes}] }}'
        )
        (self.folder / "nats.conf").write_text(
            f'server_name: {self.folder.name}\nlisten: "127.0.0.1:{self.port}"\n'
            f'http: "127.0.0.1:{self._monitor_port}"\n'
            f'jetstream {{ store_dir: "{self.folder}" }}\n'
            f'mqtt {{ listen: "127.0.0.1:{self.mqtt_port}" }}\n'
            f"{cluster if len(peers) > 1 else ''}\n{lines}\n"
        )

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def start(self):
        with (self.folder / "log").open("w") as log:
            command = [nats_server(), "-c", self.folder / "nats.conf"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        eventually(lambda: "Server is ready" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log

    def reload(self):
        count = self.log.count("Reloaded server")
        self.process.send_signal(signal.SIGHUP)
        eventually(lambda: self.log.count("Reloaded server") > count)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def streams(self):
        """What JetStream says of each stream, by name."""
        url = f"http://127.0.0.1:{self._monitor_port}/jsz?streams=1&config=1"
        with build_opener(ProxyHandler({})).open(url) as answer:
            accounts = json.load(answer).get("account_details", [])
        return {each["name"]: each for one in accounts for each in one.get("stream_detail", [])}


class Worker(Daemon):
    def partitions(self):
        """How many it serves, going by its log."""
        return len(self.events("serving a partition")) - len(self.events("left a partition"))

    def has_will(self):
        return len(self.events("keeping the last will")) > len(self.events("gave up the last will"))


class Cluster:
    """Inside a `with` block, which ends all that was started. `start` starts the servers."""

    def __init__(self, folder, servers=1, partitions=4, config=None, model=M, login="", **parts):
        self.folder, self.model, self.partitions, self._login = folder, model, partitions, login
        self.decoders = config or config_text(service="http = false", **parts)
        ports = free_ports(4 * servers)
        self.servers = [Server(folder / f"n{n}", ports[4 * n : 4 * n + 4]) for n in range(servers)]
        self._stack, self._workers = ExitStack(), 0

    @property
    def config(self):
        urls = [f"nats://{self._login}127.0.0.1:{server.port}" for server in self.servers]
        table = f"[cluster]\nnats = {json.dumps(urls)}\npartitions = {self.partitions}\n"
        return table + self.decoders

    def mappings(self):
        files = Daemon(self.folder / "files", self.servers[0].mqtt_url, self.config, self.model)
        return Layout(*load(files.config)).server_config()

    def configure(self, lines=None):
        for server in self.servers:
            server.write(self.servers, self.mappings() if lines is None else lines)

    def start(self, lines=None):
        self.configure(lines)
        for server in self.servers:
            server.start()
        return self

    def worker(self, server=0, wait=True):
        self._workers += 1
        url = self.servers[server].mqtt_url.replace("//", f"//{self._login}")
        worker = Worker(self.folder / f"worker{self._workers}", url, self.config, self.model)
        self._stack.callback(worker.kill)
        return worker.start(wait)

    def client(self, *filters, server=0, **options):
        client = Client(self.servers[server].mqtt_port, *filters, **options)
        return self._stack.enter_context(client)

    def __enter__(self):
        for server in self.servers:
            self._stack.callback(server.kill)
        return self

    def __exit__(self, *_):
        self._stack.close()
