"""Writing a file so that a mistake, a crash or a full disk leaves the old one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from streamhmm.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` only if all goes well."""
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as device:
                yield device
            return
        final = path.resolve()
        draft = final.with_name(f".{final.name}.{secrets.token_hex(4)}")
        try:
            with draft.open("xb") as target:
                if final.exists():
                    draft.chmod(final.stat().st_mode)
                yield target
                target.flush()
                os.fsync(target.fileno())
            draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as target:
        target.write(text.encode())
