"""Compiled kernels on disk, after a power cut or on a full disk."""

import os
import random
import resource
import shutil
import subprocess
import sys

import pytest

from tests.support.needs import ROOT

# One small kernel with two signatures. It prints the results, and how many were compiled.
PROGRAM = """
import numpy as np
from streamhmm.kernels.sampling import walk

for kind in (np.float64, np.float32):
    path = np.zeros(3, np.intp)
    walk(np.array([[0.5, 1]] * 3, kind), np.array([0.1, 0.1, 0.9], kind), path)
    print(*path)
print(len(walk.stats.cache_misses))
"""


def flipped(data):
    at = data.index(b"\x7fELF" if b"\x7fELF" in data else data[len(data) // 2 :]) + 100
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


DAMAGE = {
    "empty and cut short": lambda a, b: (b"", b[: len(b) // 2]),
    "zeros and garbage": lambda a, b: (bytes(len(a)), random.Random(0).randbytes(len(b))),
    "one bit of the machine code": lambda a, b: (flipped(a), flipped(b)),
    "each other's contents": lambda a, b: (b, a),
}


def compilations(cache, **options):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    command = [sys.executable, "-B", "-c", PROGRAM]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, **options)
    assert (done.returncode, done.stderr) == (0, b"")
    *paths, count = done.stdout.splitlines()
    assert paths == [b"0 0 1"] * 2
    return int(count)


def files_in(cache):
    return sorted(path for path in cache.rglob("*") if path.is_file())


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    cache = tmp_path_factory.mktemp("kernels")
    assert compilations(cache) == 2
    return cache


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_kernels_are_compiled_again_once(tmp_path, warm, damage):
    files = files_in(shutil.copytree(warm, tmp_path, dirs_exist_ok=True))
    for path, data in zip(files, DAMAGE[damage](*[f.read_bytes() for f in files]), strict=True):
        path.write_bytes(data)
    assert [compilations(tmp_path), compilations(tmp_path)] == [2, 0]


def test_a_full_disk_costs_only_the_cache(tmp_path):
    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    assert compilations(tmp_path, preexec_fn=fill) == 2
    assert files_in(tmp_path) == []
