"""Finding a field in a document."""

from collections.abc import Callable
from typing import Any

from streamhmm.formats import ABSENT


class Many(list[Any]):
    """The values of a field that lies in an array: one for each reading of a batch."""

    __slots__ = ()


def getter(field: str | None) -> Callable[[Any], Any]:
    """A function from a document to its value at a dotted path, to Many, or to ABSENT.

    A number in the path picks from an array. Any other name is looked up in each of its items.
    """
    if field is None:
        return lambda document: document
    key, _, rest = field.partition(".")
    inner = getter(rest or None)
    # Keys may hold dots themselves, as "pm2.5" does.
    parts = field.split(".")
    longer = [(".".join(parts[:n]), ".".join(parts[n:])) for n in range(2, len(parts) + 1)]

    def get(document: Any) -> Any:
        if type(document) is dict:
            if key in document:
                if not rest:
                    return document[key]
                if (found := inner(document[key])) is not ABSENT:
                    return found
            for dotted, after in longer:
                if dotted in document:
                    return getter(after or None)(document[dotted])
        elif type(document) is list:
            if key.isdecimal():
                return inner(document[int(key)]) if int(key) < len(document) else ABSENT
            return Many(map(get, document))
        return ABSENT

    return get
