"""`streamhmm run` as a process of its own."""

import json
import os
import signal
import subprocess
import sys
import time

from tests.support.engines import M, config_text, payloads


def eventually(check, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result


def wait_for(client, kind, count, **where):
    """A stream's payloads of one kind, once the client has `count` of them."""
    client.wait_for(lambda got: len(payloads(got, kind, **where)) >= count)
    return payloads(client.messages, kind, **where)


def beliefs(client, count, **where):
    estimates = wait_for(client, "estimate", count, **where)
    return [round(each["probabilities"]["s0"], 6) for each in estimates]


class Daemon:
    """Runs inside a `with` block, from files that it writes into `folder`."""

    def __init__(self, folder, url, config=None, model=M, broker="", environment=None, **parts):
        self.folder, self._url, self._broker = folder, url, broker
        self._environment = os.environ | (environment or {})
        self.config, self.process = folder / "service.toml", None
        folder.mkdir(exist_ok=True)
        self.write(config, model, **parts)

    def write(self, config=None, model=M, **parts):
        if "http" not in parts.get("service", ""):
            parts["service"] = parts.get("service", "") + "\nhttp = false"
        (self.folder / "model.toml").write_text(model)
        text = config or config_text(**parts)
        self.config.write_text(f'[broker]\nurl = "{self._url}"\n{self._broker}\n{text}')

    def start(self, wait=True, **options):
        with (self.folder / "log").open("w") as log:
            command = [sys.executable, "-m", "streamhmm", "run", self.config]
            self.process = subprocess.Popen(command, stderr=log, env=self._environment, **options)
        if wait:
            self.wait_for("ready")
        return self

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def events(self, word):
        lines = [line for line in self.log.split("\n")[:-1] if line.startswith("{")]
        return [event for event in map(json.loads, lines) if word in event["event"]]

    def wait_for(self, word, count=1):
        """The log events that hold `word`, once there are `count` of them."""
        eventually(lambda: len(self.events(word)) >= count or self.process.poll() is not None)
        assert len(self.events(word)) >= count, self.log
        return self.events(word)

    def reload(self):
        count = len(self.events("reload"))
        self.process.send_signal(signal.SIGHUP)
        return self.wait_for("reload", count + 1)[-1]

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()
