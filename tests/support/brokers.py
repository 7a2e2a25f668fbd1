"""Real brokers on loopback ports, and a plain client that shares no code with the product."""

import getpass
import json
import re
import secrets
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import paho.mqtt.client as paho

from tests.support.needs import program


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def free_ports(count):
    """Below those that the system hands out, which could be gone by the time a server starts."""
    ports = set()
    while len(ports) < count:
        port = 10_000 + secrets.randbelow(22_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.add(port)
    return list(ports)


class Certificates:
    """A throwaway authority, with a certificate for 127.0.0.1 and one for a client."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.ca_file, ca_key = self._issue("ca")
        signed = ["-CA", self.ca_file, "-CAkey", ca_key, "-addext", "basicConstraints=CA:FALSE"]
        named = ["-addext", "subjectAltName=IP:127.0.0.1"]
        self.server_cert, self.server_key = self._issue("server", *signed, *named)
        self.cert_file, self.key_file = self._issue("client", *signed)

    def _issue(self, name, *options):
        cert, key = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        request = "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
        files = ["-subj", f"/CN={name}", "-out", cert, "-keyout", key]
        command = [program("openssl"), *request.split(), *files, *options]
        subprocess.run(command, check=True, capture_output=True)
        return cert, key


class Broker:
    """Runs inside a `with` block, once a subclass has given it a `start`."""

    loses_at_a_close = False

    def __init__(self):
        self._temporary = tempfile.TemporaryDirectory(prefix="broker-")
        self.folder = Path(self._temporary.name)
        self._process, self._clients = None, []
        (self.plain_port,) = free_ports(1)

    @property
    def url(self):
        return f"mqtt://127.0.0.1:{self.plain_port}"

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def _run(self, command, ready, **options):
        """Returns once the log matches `ready`."""
        with (self.folder / "log").open("w") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **options)
        deadline = time.monotonic() + 120
        while not re.search(ready, self.log, re.MULTILINE):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop(kill=True)
                raise RuntimeError(f"{type(self).__name__} did not start:\n{self.log}")
            time.sleep(0.005)

    def stop(self, *, kill=False):
        """With `kill`, the broker has no chance to save its state."""
        if self._process:
            (self._process.kill if kill else self._process.terminate)()
            self._process.wait()
            self._process = None

    def signal(self, number):
        self._process.send_signal(number)

    def client(self, *filters, **options):
        """A connected Client, closed with the broker."""
        self._clients.append(Client(self.plain_port, *filters, **options))
        return self._clients[-1]

    def close_clients(self):
        while self._clients:
            self._clients.pop().close()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(kill=True)
        self.close_clients()
        self._temporary.cleanup()


class Mosquitto(Broker):
    """`command` may name another release. With `max_queued_messages=None`, it has its default.

    `port` and `url` belong to the listener that the options describe. `plain_port` always
    speaks plain MQTT, and `client()` uses it. `lines` go into the config after the defaults.
    """

    def __init__(
        self,
        *lines,
        persistence=False,
        max_queued_messages=0,
        users=None,
        acl=None,
        tls=False,
        client_certificates=False,
        websockets=False,
        command="mosquitto",
    ):
        self._program = program(command)
        super().__init__()
        tls = tls or client_certificates
        self.certificates = Certificates(self.folder) if tls else None
        self._scheme = ("ws" if websockets else "mqtt") + ("s" if tls else "")
        self.plain_port, second_port = free_ports(2)
        self.port = second_port if tls or websockets else self.plain_port
        settings = [
            f"user {getpass.getuser()}",  # As root it would change user and lose this folder.
            f"allow_anonymous {'false' if users else 'true'}",
            "" if max_queued_messages is None else f"max_queued_messages {max_queued_messages}",
            f"persistence {'true' if persistence else 'false'}",
            f"persistence_location {self.folder}/",
            *self._access(users, acl),
            f"listener {self.plain_port} 127.0.0.1",
            *self._second_listener(client_certificates, websockets),
            *lines,  # Last, or a listener's setting would open Mosquitto's default port.
        ]
        (self.folder / "mosquitto.conf").write_text("\n".join(settings) + "\n")

    def _access(self, users, acl):
        if users:
            passwords = self.folder / "passwords"
            passwords.touch(0o600)
            for login in users.items():
                subprocess.run([program("mosquitto_passwd"), "-b", passwords, *login], check=True)
            yield f"password_file {passwords}"
        if acl is not None:
            (self.folder / "acl").write_text(acl + "\n")
            yield f"acl_file {self.folder}/acl"

    def _second_listener(self, client_certificates, websockets):
        if self.port != self.plain_port:
            yield f"listener {self.port} 127.0.0.1"
        if websockets:
            yield from ("protocol websockets", "socket_domain ipv4")
        if self.certificates:
            yield f"cafile {self.certificates.ca_file}"
            yield f"certfile {self.certificates.server_cert}"
            yield f"keyfile {self.certificates.server_key}"
        if client_certificates:
            yield "require_certificate true"

    @property
    def url(self):
        return f"{self._scheme}://127.0.0.1:{self.port}"

    def start(self):
        # Before it listens, 2.1 says as which user it is "running".
        command = [self._program, "-c", self.folder / "mosquitto.conf"]
        self._run(command, r"mosquitto version \S+ running")

    def restart(self, *, forget=False):
        """Sessions survive if `persistence` is on, unless `forget`."""
        self.stop()
        if forget:
            (self.folder / "mosquitto.db").unlink(missing_ok=True)
        self.start()


class Message(NamedTuple):
    topic: str
    payload: bytes
    qos: int
    retain: bool

    @property
    def json(self):
        return json.loads(self.payload)


class Client:
    """Collects `messages` in a thread. After a broker's restart it subscribes again.

    With a `client_id` its session is persistent.
    """

    def __init__(self, port, *filters, username=None, password=None, client_id=""):
        self.messages = []
        self._filters, self._answered, self._granted = [], set(), set()
        self._changed = threading.Condition()
        self._paho = paho.Client(
            paho.CallbackAPIVersion.VERSION2, client_id, clean_session=not client_id
        )
        self._paho.username_pw_set(username, password)
        self._paho.reconnect_delay_set(0.05, 0.2)
        self._paho.on_connect = self._on_connect
        self._paho.on_subscribe = self._on_subscribe
        self._paho.on_message = lambda _, __, got: self._note(
            self.messages.append, Message(got.topic, got.payload, got.qos, bool(got.retain))
        )
        self._paho.connect("127.0.0.1", port)
        self._paho.loop_start()
        self.wait_for(lambda _: "connect" in self._answered)
        for each in filters:
            self.subscribe(each)

    def _on_connect(self, client, _, flags, reason, __):
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._filters and not flags.session_present:
            client.subscribe(self._filters)
        if not reason.is_failure:
            self._note(self._answered.add, "connect")

    def _on_subscribe(self, _, __, mid, reasons, ___):
        if not any(reason.is_failure for reason in reasons):
            self._granted.add(mid)
        self._note(self._answered.add, mid)

    def _note(self, add, item):
        with self._changed:
            add(item)
            self._changed.notify_all()

    def subscribe(self, topic_filter, qos=1):
        """Returns whether the broker granted it."""
        self._filters.append((topic_filter, qos))
        _, mid = self._paho.subscribe(topic_filter, qos)
        self.wait_for(lambda _: mid in self._answered)
        return mid in self._granted

    def publish(self, topic, payload, qos=1, retain=False, wait=True):
        """With `wait`, returns once the broker has the message."""
        sent = self._paho.publish(topic, payload, qos, retain)
        if wait:
            self._paho_wait(sent)

    def _paho_wait(self, sent, timeout=90):
        if sent.rc == paho.MQTT_ERR_NO_CONN:
            sent.rc = paho.MQTT_ERR_SUCCESS  # It is queued, and goes out after reconnecting.
        sent.wait_for_publish(timeout)
        assert sent.is_published(), "the broker did not confirm a message"

    def on(self, topic_filter):
        """The messages so far that match a filter."""
        return [got for got in self.messages if paho.topic_matches_sub(topic_filter, got.topic)]

    def wait_for(self, predicate, timeout=30):
        """Wait until `predicate(messages)` is true, and return its value."""
        with self._changed:
            result = self._changed.wait_for(lambda: predicate(self.messages), timeout)
        assert result, f"timed out with {len(self.messages)} messages, last {self.messages[-5:]}"
        return result

    def close(self):
        self._paho.disconnect()
        # paho forgets its thread as that ends, which may be just before it joins it.
        with suppress(AttributeError):
            self._paho.loop_stop()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
