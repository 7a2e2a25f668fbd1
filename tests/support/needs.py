"""What tests need from outside the project. Absent, it skips a test, or fails it in CI."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def _absent(what):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(what)


def shared(relative):
    """A file of public data, which lives beside the checkout."""
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        _absent(f"../shared/{relative} is not beside the checkout")
    return path


def program(name):
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin:/usr/local/sbin")
    if path is None:
        _absent(f"{name} is not installed")
    return path
