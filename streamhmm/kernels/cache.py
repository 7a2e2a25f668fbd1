"""Machine code on disk, which is loaded only if it is exactly what was saved."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from streamhmm.atomic_write import replacing
from streamhmm.errors import InputError

_DIGEST_BYTES = sha256().digest_size


class KernelCache(FunctionCache):  # type: ignore[misc]
    """numba's choice of folder and keys, without its files, which it loads unchecked."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stem = Path(self.cache_path, self._impl.filename_base)
        self._cache_file = _CheckedFiles(stem, self._impl.locator.get_source_stamp())


class _CheckedFiles:
    """One file for each signature and processor, so there is no index to disagree with it."""

    def __init__(self, stem: Path, source_stamp: object) -> None:
        self._stem, self._source_stamp = stem, source_stamp

    def load(self, key: object) -> object:
        """None has numba compile the kernel, and save it over whatever is there."""
        path = self._path(key)
        with suppress(OSError):
            stored = path.read_bytes()
            if stored[:_DIGEST_BYTES] == self._digest(path, code := stored[_DIGEST_BYTES:]):
                return pickle.loads(code)
        return None

    def save(self, key: object, compiled: object) -> None:
        """A full disk costs only a compilation at the next start."""
        path, code = self._path(key), dumps(compiled)
        with suppress(InputError), replacing(path) as file:
            file.write(self._digest(path, code) + code)

    def _path(self, key: object) -> Path:
        name = sha256(repr((numba.__version__, key)).encode()).hexdigest()[:24]
        return Path(f"{self._stem}.{name}.nbc")

    def _digest(self, path: Path, code: bytes) -> bytes:
        # With the name, since a damaged disk can give one file the contents of another.
        return sha256(repr((path.name, self._source_stamp)).encode() + code).digest()
