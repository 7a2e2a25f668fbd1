"""MQTT topic filters: which are valid, what they match, and how to subscribe to several at once."""

from collections.abc import Iterable
from itertools import zip_longest

from streamhmm.errors import InputError, quoted

_LONGEST_FILTER = 65535


def check_filter(topic_filter: str) -> None:
    """Refuse a filter that a broker would reject, or that would tear a stream apart."""
    levels = topic_filter.split("/")
    if not topic_filter:
        cause = "is empty"
    elif any(map(_is_forbidden, topic_filter)):
        cause = "holds a control character, or another that MQTT forbids"
    elif len(topic_filter.encode()) > _LONGEST_FILTER:
        cause = f"is longer than {_LONGEST_FILTER} bytes"
    elif any("+" in level and level != "+" for level in levels):
        cause = "has a + that is not a whole level, as it is in a/+/b"
    elif "#" in topic_filter and (levels[-1] != "#" or topic_filter.count("#") > 1):
        cause = "has a # that is not the whole last level, as it is in a/#"
    elif levels[0] == "$share":
        cause = "is a shared subscription, which would deal one stream out to several clients"
    else:
        return
    raise InputError(f"the topic {quoted(topic_filter)} {cause}")


def _is_forbidden(character: str) -> bool:
    code = ord(character)
    control = code < 0x20 or 0x7F <= code <= 0x9F
    noncharacter = 0xFDD0 <= code <= 0xFDEF or code & 0xFFFE == 0xFFFE
    return control or noncharacter or 0xD800 <= code <= 0xDFFF


def matches(topic_filter: str, topic: str) -> bool:
    # A topic is a filter that matches only itself.
    return overlap(topic_filter, topic)


def overlap(first: str, second: str) -> bool:
    """Whether some topic matches both filters."""
    # A leading wildcard does not match the broker's own topics, which start with $.
    if first.startswith("$") != second.startswith("$"):
        return False
    for one, other in zip_longest(first.split("/"), second.split("/")):
        if one == "#" or other == "#":
            return True
        if one is None or other is None or (one != other and one != "+" and other != "+"):
            return False
    return True


def cover(filters: Iterable[str]) -> list[str]:
    """The narrowest filters that match all that these do, and of which no two overlap.

    A broker may deliver a message once for each subscription that matches it.
    """
    apart: list[str] = []
    for candidate in sorted(set(filters)):
        while clash := next((kept for kept in apart if overlap(kept, candidate)), None):
            apart.remove(clash)
            candidate = _merged(clash, candidate)
        apart.append(candidate)
    return sorted(apart)


def _merged(first: str, second: str) -> str:
    levels = []
    for one, other in zip_longest(first.split("/"), second.split("/")):
        if one == "#" or other == "#":
            levels.append("#")
            break
        levels.append(one if one == other else "+")
    return "/".join(levels)
