"""Running `streamhmm` commands, in this process or in one of their own."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager, suppress

from click.testing import CliRunner

from streamhmm.cli.main import main
from tests.support.daemons import eventually
from tests.support.engines import M, config_text, strict_json
from tests.support.needs import ROOT


def invoke(*arguments, input=None):
    return CliRunner().invoke(main, list(map(str, arguments)), input, catch_exceptions=False)


def refusal(*arguments, input=None):
    result = invoke(*arguments, input=input)
    assert result.exit_code == 2, result.output
    return result.stderr


def write_config(folder, url="mqtt://127.0.0.1:1883", config=None, model=M, **parts):
    (folder / "model.toml").write_text(model)
    path = folder / "service.toml"
    path.write_text(f'[broker]\nurl = "{url}"\n{config or config_text(**parts)}')
    return path


def shipped(name):
    return ROOT / "config" / name


def recording(messages):
    """From (seconds, topic, payload) or (seconds, topic, payload, retain)."""
    return "".join(
        json.dumps(
            {
                "tst": seconds,
                "topic": topic,
                "retain": int(any(retain)),
                "payload": payload if isinstance(payload, str) else json.dumps(payload),
            }
        )
        + "\n"
        for seconds, topic, payload, *retain in messages
    )


def backtest(config, messages):
    """The payloads on each topic."""
    text = messages if isinstance(messages, str) else recording(messages)
    result = invoke("backtest", config, "-", input=text)
    assert result.exit_code == 0, result.stderr
    topics = {}
    for line in map(strict_json, result.stdout.splitlines()):
        topics.setdefault(line["topic"], []).append(line["payload"])
    return topics


class Running:
    def __init__(self, process, folder):
        self.process, self._folder = process, folder

    @property
    def stdout(self):
        return (self._folder / "stdout").read_text()

    @property
    def stderr(self):
        return (self._folder / "stderr").read_text()

    def wait_for(self, text, count=1):
        def seen():
            return (self.stdout + self.stderr).count(text) >= count

        eventually(lambda: seen() or self.process.poll() is not None, timeout=120)
        assert seen(), self.stderr
        return self

    def finish(self, signal=None):
        if signal:
            self.process.send_signal(signal)
        return self.process.wait(120)


@contextmanager
def running(folder, *arguments, **options):
    """A process whose output goes to files in `folder`."""
    folder.mkdir(exist_ok=True)
    command = [sys.executable, "-m", "streamhmm", *map(str, arguments)]
    with (folder / "stdout").open("w") as out, (folder / "stderr").open("w") as err:
        process = subprocess.Popen(command, stdout=out, stderr=err, **options)
    try:
        yield Running(process, folder)
    finally:
        process.kill()
        process.wait()


def on_terminal(*arguments):
    """The exit status, and all that was drawn on a terminal of 100 by 24, without its colours."""
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "streamhmm", *map(str, arguments)]
    size = {"TERM": "xterm", "COLUMNS": "100", "LINES": "24", "PYTHONUTF8": "1"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=os.environ | size) as process:
        os.close(theirs)
        drawn = b""
        with suppress(OSError):  # which is how a terminal says that its program has gone
            while data := os.read(ours, 1 << 16):
                drawn += data
    os.close(ours)
    return process.returncode, re.sub(r"\x1b\[[\d;]*m", "", drawn.decode())
