"""Writing MQTT traffic to a recording, as it arrives."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from streamhmm.errors import InputError
from streamhmm.protocol.messages import Incoming
from streamhmm.recordings.recording import format_line, is_recording

_TOPICS_REMEMBERED = 1 << 17


class Recorder:
    def __init__(self, target: BinaryIO, takes: Callable[[str], bool], most: int | None) -> None:
        self._target, self._takes, self._most = target, lru_cache(_TOPICS_REMEMBERED)(takes), most
        self.count = 0

    def take(self, batch: list[Incoming]) -> bool:
        """Returns whether the recording is complete."""
        now, room = time.time(), None if self._most is None else self._most - self.count
        wanted = [message for message in batch if self._takes(message.topic)][:room]
        self._target.write(b"".join([format_line(now, message) for message in wanted]))
        self._target.flush()
        self.count += len(wanted)
        return self.count == self._most


@contextmanager
def appending(path: Path) -> Iterator[BinaryIO]:
    """A recording cannot be made again, so an earlier one is continued and never overwritten."""
    try:
        if path.is_file() and path.stat().st_size and not _can_continue(path):
            raise InputError(f"{path}: exists, and is not a whole recording; choose another name")
        with path.open("ab") as target:
            yield target
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _can_continue(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() == b"\n" and is_recording(path)
