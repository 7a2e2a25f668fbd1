"""The one exception that means "your input is wrong", and helpers to word it."""

from collections.abc import Iterable
from difflib import get_close_matches

_LONGEST_QUOTE = 60
_MOST_CHOICES = 12


class InputError(ValueError):
    """A user's mistake. The message names the place and the cause, and needs no traceback."""


def quoted(value: object) -> str:
    """A user's value, escaped and short enough for one line of a log."""
    text = repr(value[: 2 * _LONGEST_QUOTE] if isinstance(value, str | bytes) else value)
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."


def suggestion(given: str, known: Iterable[str]) -> str:
    """The nearest known name as a question, or else the choices."""
    names = list(known)
    if nearest := get_close_matches(given.casefold(), names, n=1):
        return f"did you mean {nearest[0]!r}?"
    more = ", ..." if len(names) > _MOST_CHOICES else ""
    return f"expected one of {', '.join(names[:_MOST_CHOICES])}{more}"
