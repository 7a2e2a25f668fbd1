"""The commit order, over any transport and any journal."""

import asyncio
import math
import os
import signal
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import msgspec
import structlog

from streamhmm.engine.engine import Engine
from streamhmm.errors import InputError
from streamhmm.ingest.present import Turn
from streamhmm.mqtt import Link
from streamhmm.protocol.messages import Outgoing
from streamhmm.runner.journal import Checkpoint, Entry, Journal
from streamhmm.runner.service_state import ServiceState

log = structlog.get_logger()

_REPLAY_TO_SAVE = 4  # a costly checkpoint comes less often, and stays a small part of the work
_NO_RESULT = 1 << 62  # in place of which of its entry's results a message is
_LONGEST_TRIAL = 300  # seconds

_encode = msgspec.msgpack.Encoder().encode
# A large engine takes seconds to load, and probes and leases must be answered meanwhile.
_replayer = ThreadPoolExecutor(1, "replay")


class Transport(ABC):
    """Where messages come from. All that it remembers must follow from the entries it sifts."""

    @abstractmethod
    def sift(self, entry: Entry) -> list[Turn]:
        """The entry's turns, without the messages that earlier entries had."""

    @abstractmethod
    async def acknowledge(self, link: Link, entry: Entry) -> None: ...

    @abstractmethod
    def dump(self) -> bytes: ...

    @abstractmethod
    def load(self, dumped: bytes) -> None: ...

    def outgoing(self, results: list[Outgoing]) -> list[Outgoing]:
        return results


class Runner:
    def __init__(self, transport: Transport, journal: Journal, service: ServiceState) -> None:
        self._transport, self._journal, self._service = transport, journal, service
        self.engine = Engine(service.setup, journal)
        self.link: Link | None = None
        # QoS 1 messages that the broker may not have, each with its place in the journal.
        self._unconfirmed: deque[tuple[tuple[int, int], Outgoing]] = deque()
        self._answers = 0, 0, 0  # the link's counts, as far as they have been noted
        self._needs_checkpoint = True
        self._entries, self._seconds, self._size, self._tidied_at = 0, 0.0, 0, time.monotonic()
        self._most_seconds, self._most_size = journal.replay_seconds, journal.replay_bytes

    async def take(self, entry: Entry) -> None:
        """A crash between any two lines loses nothing and repeats no step."""
        assert self.link is not None
        await self.commit(entry)
        await self._transport.acknowledge(self.link, entry)
        self._publish(self.apply(entry))
        await self.link.drain()

    async def commit(self, entry: Entry) -> None:
        self.note_answers()
        places = (place for place, _ in self._unconfirmed if place[1] != _NO_RESULT)
        entry.unconfirmed_from = next(places, (self._entries + 1, 0))
        await self._journal.append(data := _encode(entry))
        self._size += len(data) + self._journal.entry_overhead

    def apply(self, entry: Entry) -> list[Outgoing]:
        """Run the entry that was committed last, and return what to publish."""
        started, results, failures = time.thread_time(), [], self.engine.results.failures
        self._entries += 1
        for turn in self._transport.sift(entry):
            try:
                results += self.engine.process(turn)
            except Exception as error:  # which costs the rest of that turn, as it will in a replay
                failures.append(error)
        if failures:
            log.error("a part of a batch failed", failures=len(failures), exc_info=failures[0])
            failures.clear()
        self._keep(results)
        self._seconds += time.thread_time() - started
        return results

    @property
    def unconfirmed(self) -> list[Outgoing]:
        return [message for (_, nth), message in self._unconfirmed if nth != _NO_RESULT]

    def attach(self, link: Link, *greetings: Outgoing) -> None:
        """Publish on a new connection from here on, starting with all that is not confirmed."""
        self._unconfirmed = deque(each for each in self._unconfirmed if each[0][1] != _NO_RESULT)
        link.publish(list(greetings))
        self.link, self._answers = link, (len(greetings), 0, 0)
        self._publish(self.unconfirmed)

    def say(self, message: Outgoing) -> None:
        """Publish at QoS 1 what is no result, and so is never stored or sent again."""
        assert self.link is not None
        self._unconfirmed.append(((self._entries, _NO_RESULT), message))
        self.link.publish([message])

    def detach(self) -> None:
        self.note_answers()
        self.link = None

    def note_answers(self) -> None:
        if (link := self.link) is not None:
            confirmed, replaced, rejected = self._answers
            self._answers = max(confirmed, link.confirmed), link.replaced, link.rejected
            self.confirm(link.confirmed - confirmed)
            self._service.health.estimates_replaced += link.replaced - replaced
            self._service.health.refused_by_broker += link.rejected - rejected

    def confirm(self, messages: int) -> None:
        for _ in range(messages):
            self._unconfirmed.popleft()

    def _keep(self, results: list[Outgoing]) -> None:
        if kept := [message for message in results if message.qos]:
            self._unconfirmed += [((self._entries, nth), each) for nth, each in enumerate(kept)]

    def _publish(self, results: list[Outgoing]) -> None:
        if self.link is not None:
            self.link.publish(self._transport.outgoing(results))
            self._service.health.published += len(results)

    async def recover(self) -> None:
        """Go to the last entry under the setup of that time, and then on under today's."""
        if stored := await self._journal.read():
            await asyncio.get_running_loop().run_in_executor(_replayer, self._replay, stored)
        await self.reconfigure()
        self.engine.results.observers = self._service.observers

    def _replay(self, stored: list[bytes]) -> None:
        try:
            checkpoint = msgspec.msgpack.decode(stored[0], type=Checkpoint)
            entries = [msgspec.msgpack.decode(data, type=Entry) for data in stored[1:]]
            self._transport.load(checkpoint.transport)
            self.engine = Engine.resume(checkpoint.engine, self._journal)
        except (msgspec.DecodeError, InputError) as error:
            raise self._journal.damaged(str(error)) from None
        self._keep(checkpoint.unconfirmed)
        self._needs_checkpoint, self._size = False, sum(map(len, stored[1:]))
        results = self.engine.results
        results.estimates_wanted = False  # these steps have had theirs, and have been counted
        for entry in entries:
            while self._unconfirmed and self._unconfirmed[0][0] < entry.unconfirmed_from:
                self._unconfirmed.popleft()
            # We outlived every entry but the last, so only that one can be what killed us.
            if entry is entries[-1] and _is_fatal(lambda: self.apply(entries[-1])):
                self._leave_out(entry)
            else:
                self.apply(entry)
        if checkpoint.is_upgraded:
            self._keep(self.engine.introduce())
            self._needs_checkpoint = True
        results.estimates_wanted = True
        results.counts.clear()
        results.trouble.clear()

    def _leave_out(self, entry: Entry) -> None:
        turns = self._transport.sift(entry)
        lost = sum(len(turn.messages) for turn in turns)
        log.error("the last batch kills the process, and was left out", messages=lost)
        # The cause may have come earlier, and waited for its step until this entry.
        now = max([self.engine.present.now, *(turn.now for turn in turns)])
        if _is_fatal(lambda: self.engine.finish(now)):
            log.error("so does a reading that waits for its step, and all such were left out")
            self.engine.drop_waiting()
        self._needs_checkpoint = True

    async def reconfigure(self) -> None:
        """The journal is replayed under its checkpoint's setup, so a new setup starts a new one."""
        setup = self._service.setup
        is_new = _encode(setup.save()) != _encode(self.engine.setup.save())
        self._keep(results := self.engine.reconfigure(setup))
        if is_new or self._needs_checkpoint:
            await self.checkpoint()
        self._publish(results)

    async def tidy(self) -> None:
        """Make a checkpoint if one is due, and let idle streams leave memory."""
        self.note_answers()
        idle_after = self._service.config.service.idle_after
        is_costly = self._seconds > self._most_seconds or self._size > self._most_size
        if is_costly or time.monotonic() > self._tidied_at + idle_after:
            if self._entries:
                await self.checkpoint(time.time() - idle_after)
            else:
                self.engine.saved(time.time() - idle_after)
                self._tidied_at = time.monotonic()

    async def checkpoint(self, idle_before: float = -math.inf) -> None:
        started = time.thread_time()
        head = Checkpoint(self.engine.head(), self._transport.dump(), self.unconfirmed)
        size = await self._journal.replace(_encode(head), self.engine.changes)
        self.engine.saved(idle_before)
        self._needs_checkpoint, seconds = False, time.thread_time() - started
        self._entries, self._seconds, self._size, self._tidied_at = 0, 0.0, 0, time.monotonic()
        self._most_seconds = max(self._journal.replay_seconds, _REPLAY_TO_SAVE * seconds)
        self._most_size = max(self._journal.replay_bytes, size)
        places = count()
        self._unconfirmed = deque(
            ((0, nth if nth == _NO_RESULT else next(places)), each)
            for (_, nth), each in self._unconfirmed
        )


def _is_fatal(work: Callable[[], object]) -> bool:
    """Whether `work` crashes, hangs or runs out of memory, as tried in a copy of this process."""
    try:
        child = os.fork()
    except OSError:
        return False
    if not child:
        try:
            signal.alarm(_LONGEST_TRIAL)
            work()
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])
