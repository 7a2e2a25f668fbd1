"""What a device says of whether it is there."""

from streamhmm.errors import InputError, quoted
from streamhmm.formats import ABSENT
from streamhmm.formats.json import parse
from streamhmm.model.inputs import BinaryInput

_SWITCH = BinaryInput()
_AVAILABILITY = {"online": True, "available": True, "offline": False, "unavailable": False}


def is_available(payload: bytes) -> bool | None:
    """What an availability message says, or None if it is empty."""
    said = parse(payload)
    if type(said) is dict:
        said = next((said[key] for key in ("state", "status", "online") if key in said), said)
    if said is ABSENT:
        return None
    word = str(said).strip().lower()
    try:
        return _AVAILABILITY[word] if word in _AVAILABILITY else bool(_SWITCH.encode(said) == 1)
    except InputError:
        raise InputError(f"{quoted(said)} says neither online nor offline") from None
