"""Where in time ingest is, and what it knows of the time that it did not see."""

import math
from enum import IntEnum

import msgspec

from streamhmm.protocol.messages import Incoming

CLOCK_WAS_SET_BACK = 60.0  # seconds; a smaller step back, if nobody tells of it, is waited out
_RETAINED_MAY_TRAIL = 1.0  # seconds after a backlog, since brokers look them up on the side


class Lost(IntEnum):
    """What the broker may have failed to keep for us."""

    NOTHING = 0
    QOS_0 = 1
    ANYTHING = 2


class Turn(msgspec.Struct, omit_defaults=True):
    """The messages that have arrived by `now`. The same turns always give the same steps."""

    now: float
    messages: list[Incoming] = []
    timers: bool = True  # then do what has fallen due
    # We have not been listening since then, so these messages waited, and more may follow.
    absent_since: float | None = None
    lost: Lost = Lost.NOTHING
    expect_old: bool = False  # devices may have a backlog of their own, and ticks wait for it
    clock_set_by: float = 0.0  # how much of the time since the last turn did not really pass
    clock_is_unsure: bool = False
    announce: bool = False  # the broker has lost its retained messages
    has_session: bool = False  # outside absences, we have heard all that was published
    is_last: bool = False  # a recording ends here, and so does every stream


class Gap(msgspec.Struct):
    """An absence of ours, until all that waited through it has been taken."""

    start: float
    end: float
    lost: Lost = Lost.NOTHING
    undated: list[Incoming] = []
    size: int = 0  # of those, in bytes
    # When each arrived and, if that is a guess, for how long its value counts within the gap.
    dated: list[tuple[float, float | None, Incoming]] = []
    is_over: bool = False
    awaits_clock: bool = False  # it may, since no earlier turn went by the clock that is unset
    live: list[tuple[float, Incoming]] = []  # what has come since, while the backlog waits for that


class Present(msgspec.Struct, omit_defaults=True):
    """Shared by a dispatcher and its steppers, and stored with each checkpoint."""

    now: float = 0.0
    unheard: float = 0.0  # how much of `now` is absences, and steps of the clock
    gap: Gap | None = None
    doubted_at: float = 0.0  # when holds were last put in doubt
    made_up: tuple[float, float] | None = None  # an absence whose ticks are still being taken
    ticks_wait_until: float = 0.0  # for old readings that are still coming in
    ticks_wait_at_most: float = 0.0
    gateways_gone: dict[str, list[str]] = {}  # by decoder, the availability topics that say so
    gateways_back: dict[str, list[str]] = {}  # and those that have taken that back, live
    heard_all_since: float = math.inf  # under today's subscriptions, and but for an open gap

    # Of the turn and the message at hand.
    clock_is_unsure: bool = False
    arrival: float = 0.0
    is_guess: bool = False
    guess_lasts: float = math.inf

    @property
    def listened(self) -> float:
        """A clock that runs only while we could have heard a reading."""
        return self.now - self.unheard

    def has_heard(self, retained: Incoming) -> bool:
        """Whether this message reached us when it was published, or else waited for us."""
        if self.gap is not None:
            return (
                self.heard_all_since < math.inf
                and retained.packet_id > 0
                and self.gap.lost < Lost.ANYTHING
            )
        return self.now > self.heard_all_since + _RETAINED_MAY_TRAIL
