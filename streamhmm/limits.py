"""Limits that more than one layer has to agree on."""

MAX_MAGNITUDE = 1e100  # of a reading: its square, and sums of many of those, are still finite
