"""Messages as the engine takes and gives them, whatever carries them."""

import msgspec

MAX_PAYLOAD_BYTES = 1 << 20


class Incoming(msgspec.Struct, array_like=True, gc=False):
    """Stored in the journal as an array, so new fields go last and have a default."""

    topic: str
    payload: bytes
    retain: bool = False
    duplicate: bool = False
    packet_id: int = 0  # 0 where no acknowledgement is owed
    late: bool = False  # new to us, but older than messages that came before it


class Outgoing(msgspec.Struct, array_like=True, gc=False):
    topic: str
    payload: bytes
    qos: int = 0
    retain: bool = False
