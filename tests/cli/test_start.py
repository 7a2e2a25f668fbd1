"""What is loaded before any work begins, which decides how quickly the program answers."""

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

HEAVY = {"numba", "numpy", "pydantic", "polars", "matplotlib", "aiohttp", "paho"}


def run(*arguments):
    """What Python prints, and the modules that it loads."""
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True
    )
    return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize(
    ("flag", "word"), [("--help", "decode"), ("--version", version("streamhmm"))]
)
def test_help_and_version_load_nothing_heavy(flag, word):
    printed, loaded = run("-m", "streamhmm", flag)
    assert word in printed
    assert "click" in loaded
    assert not loaded & HEAVY


def test_the_library_loads_no_service_or_command_line():
    _, loaded = run("-c", "from streamhmm import Decoder, Model")
    assert "numba" in loaded
    unwanted = {"paho", "aiomqtt", "amqtt", "aiohttp", "click", "rich", "structlog", "polars"}
    assert not loaded & {*unwanted, "streamhmm.cli", "streamhmm.service"}


def test_the_shell_completes_commands_and_choices():
    def completions(line):
        asked = {"_STREAMHMM_COMPLETE": "bash_complete", "COMP_WORDS": line}
        environment = os.environ | asked | {"COMP_CWORD": str(line.count(" "))}
        script = Path(sys.executable).with_name("streamhmm")
        return subprocess.check_output([script], env=environment, text=True).split()

    assert completions("streamhmm pl") == ["plain,plot"]
    assert completions("streamhmm schema mo") == ["plain,model"]
