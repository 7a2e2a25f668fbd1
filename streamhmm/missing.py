"""What stands for a missing reading, in a payload, a table's cell or a library call."""

MISSING_WORDS = frozenset({"null", "nan", "none", "unknown", "unavailable", "na", "n/a", "#n/a"})


def is_missing(value: object) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in MISSING_WORDS)
