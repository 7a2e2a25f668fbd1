"""What a smart plug sees of a washing machine: watts, every five seconds."""

from collections.abc import Iterator
from random import Random

READINGS_A_MINUTE = 12


def washer(seed: int, first_wait: int) -> Iterator[tuple[float, bool]]:
    """Endless readings, each with whether a wash is truly under way. Waits are in minutes."""
    random, wait = Random(seed), first_wait
    while True:
        yield from ((watts, False) for watts in _standby(random, wait))
        yield from ((round(watts, 1), True) for watts in _wash(random))
        wait = random.randint(20, 40)


def _standby(random: Random, minutes: int) -> Iterator[float]:
    for minute in range(minutes):
        readings = [_quiet(random) for _ in range(READINGS_A_MINUTE)]
        if 0 < minute < minutes - 1 and random.random() < 0.08:  # The display wakes up.
            readings[READINGS_A_MINUTE // 2] = round(random.uniform(6, 9), 1)
        yield from readings


def _wash(random: Random) -> Iterator[float]:
    yield from _steady(random, 1, 12)  # the inlet valve
    for watts in _tumble(random, random.randint(6, 9)):
        yield watts + random.gauss(1950, 15)  # with the heater
    yield from _tumble(random, random.randint(11, 15))
    for _ in range(2):  # rinses
        yield from _steady(random, 1, 24)  # the drain pump
        yield from _steady(random, 1, 340)
        yield from _tumble(random, random.randint(4, 6))
    for watts in (180, 320, 470, 560, 560, 24):  # the last spin
        yield from _steady(random, 1, watts)


def _tumble(random: Random, minutes: int) -> list[float]:
    """The drum turns, rests, and turns the other way. The rests are what fool a threshold."""
    readings: list[float] = []
    while len(readings) < minutes * READINGS_A_MINUTE:
        readings += [random.uniform(70, 230) for _ in range(random.randint(2, 7))]
        readings += [_quiet(random) for _ in range(random.randint(1, 4))]
    return readings


def _steady(random: Random, minutes: int, watts: float) -> list[float]:
    return [watts * random.uniform(0.92, 1.08) for _ in range(minutes * READINGS_A_MINUTE)]


def _quiet(random: Random) -> float:
    return round(random.uniform(0.8, 3.2), 1)
