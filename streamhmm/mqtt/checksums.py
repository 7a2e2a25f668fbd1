"""Messages as 32-bit checksums, which is all that is remembered of them."""

from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamhmm.protocol.messages import Incoming

BLANK = 1  # the checksum of a message with no topic and no payload


def checksums_of(messages: list[Incoming]) -> tuple[list[int], list[int]]:
    """Of each one's topic, and of its topic and payload."""
    topics = [crc32(message.topic.encode(), BLANK) for message in messages]
    return topics, list(map(crc32, [message.payload for message in messages], topics))


def occurs_once(run: NDArray[np.uint32], among: NDArray[np.uint32]) -> bool:
    wanted, whole = run.tobytes(), among.tobytes()
    return 0 <= whole.find(wanted) == whole.rfind(wanted)


def pack(numbers: ArrayLike) -> bytes:
    return np.asarray(numbers, "<u4").tobytes()


def unpack(packed: bytes) -> NDArray[np.uint32]:
    """Raises ValueError if it has been cut."""
    return np.frombuffer(packed, "<u4").astype(np.uint32)
