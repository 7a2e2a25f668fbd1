"""What tests need from outside the project. Absent, it skips a test, or fails it in CI."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BROKERS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "streamhmm-brokers"


def absent(what):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(what)


def shared(relative):
    """A file of public data, which lives beside the checkout."""
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        absent(f"../shared/{relative} is not beside the checkout")
    return path


def program(name):
    """What `.ci/brokers` has installed comes first, as it is newer than the system's."""
    folders = [str(BROKERS / "bin"), os.environ["PATH"], "/usr/sbin", "/usr/local/sbin"]
    path = shutil.which(name, path=os.pathsep.join(folders))
    if path is None:
        absent(f"{name} is not installed")
    return path
