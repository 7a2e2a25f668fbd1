"""Whether a stream is online: it has had evidence lately, and not all its inputs are gone."""

import math
from collections.abc import Collection

from streamhmm.errors import InputError, quoted
from streamhmm.formats import ABSENT
from streamhmm.formats.json import parse
from streamhmm.ingest.feed import Feed
from streamhmm.ingest.plan import Plan
from streamhmm.ingest.present import Present
from streamhmm.ingest.steps import Batch
from streamhmm.model.inputs import BinaryInput, folded
from streamhmm.protocol.messages import Incoming

LEAST_STALE, STALE_GAPS = 600.0, 10
_SWITCH = BinaryInput()
# Homie's words among them. Its devices sleep between readings, and `init` has not yet made one.
_THERE = frozenset({"online", "available", "connected", "ready", "alert", "sleeping"})
_GONE = frozenset({"offline", "unavailable", "disconnected", "lost", "init"})


def says_online(payload: bytes, offline_words: Collection[str]) -> bool | None:
    """None if the message is empty. Given a device's own words, all others but one mean online."""
    said = parse(payload)
    if type(said) is dict:
        said = next((said[key] for key in ("state", "status", "online") if key in said), said)
    if said is ABSENT:
        return None
    word = folded(str(said))
    if offline_words:
        return word != "offline" and word not in map(folded, offline_words)
    try:
        return word in _THERE or (word not in _GONE and _SWITCH.encode(said) == 1)
    except InputError:
        advice = "list the device's words for gone in offline_words"
        raise InputError(f"{quoted(said)} says neither online nor offline; {advice}") from None


class Availability:
    """A ticking stream's evidence is at its ticks, so the ticker says when that is stale."""

    def __init__(self, plan: Plan, batch: Batch, present: Present) -> None:
        self._plan, self._batch, self._present = plan, batch, present
        self.gateways_gone = present.gateways_gone.setdefault(plan.name, [])
        self.gateways_gone[:] = [each for each in self.gateways_gone if each in plan.availability]
        self.gateways_back = present.gateways_back.setdefault(plan.name, [])

    def note(
        self, gone: list[str], back: list[str], topic: str, is_online: bool, message: Incoming
    ) -> bool:
        """Keep what a topic says, and return whether that is news.

        Some devices retain their will and not their return, so a retained `offline` may be one that
        was taken back. If we cannot tell, the topic is in both lists until a live reading comes.
        """
        is_retained_return = is_online and message.retain
        is_live_will = not is_online and not message.retain
        if topic in back and (is_retained_return or is_live_will):
            back.remove(topic)
        is_old_will = not is_online and topic in back and self._present.has_heard(message)
        if is_old_will or is_online != (topic in gone):
            return False
        (gone.remove if is_online else gone.append)(topic)
        if is_online and not message.retain and topic not in back:
            back.append(topic)
        return True

    def note_live_reading(self, feed: Feed) -> None:
        for gone, back in ((feed.gone, feed.back), (self.gateways_gone, self.gateways_back)):
            if gone and back:
                gone[:] = [topic for topic in gone if topic not in back]

    def stale_after(self, feed: Feed) -> float:
        settings = self._plan.settings
        gap = settings.tick or feed.longest_gap
        return settings.stale_after or max(LEAST_STALE, STALE_GAPS * gap)

    def inputs_gone(self, feed: Feed) -> set[str]:
        said = (*self.gateways_gone, *(feed.gone or ()))
        return {name for topic in said for name in self._plan.availability.get(topic, ())}

    def is_gone(self, feed: Feed) -> bool:
        return len(self.inputs_gone(feed)) == len(self._plan.fields)

    def hear(self, feed: Feed, age: float = 0.0) -> None:
        """The stream has evidence. What is stale already says nothing of its pace."""
        if age and age >= self.stale_after(feed):
            return
        time = self._present.now - self._present.unheard - age
        if feed.heard_at is not None and time - feed.heard_at > feed.longest_gap:
            feed.longest_gap = time - feed.heard_at
        feed.heard_at = time

    def due(self, feed: Feed) -> float:
        """When an online stream with no ticks will be stale."""
        if not feed.is_online or feed.heard_at is None:
            return math.inf
        due = feed.heard_at + (stale := self.stale_after(feed)) + self._present.unheard
        return math.ceil(due) if LEAST_STALE <= stale < math.inf else due  # for fewer wake-ups

    def review(self, feed: Feed) -> None:
        """For a stream with no ticks."""
        silence = math.inf if feed.heard_at is None else self._present.listened - feed.heard_at
        self.set(feed, silence < self.stale_after(feed) - 1e-5 and not self.is_gone(feed))

    def set(self, feed: Feed, is_online: bool) -> None:
        if feed.is_online != is_online:
            if not is_online:
                self._batch.flush()  # so that its last results come first
            feed.is_online = is_online
            self._batch.sink.show_availability(feed)
