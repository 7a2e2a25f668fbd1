"""What a replay will send, read to the end first so that a bad file sends nothing."""

import pickle
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO

from streamhmm.config.setup import DecoderSetup, Setup
from streamhmm.errors import InputError
from streamhmm.files.source import OnProgress
from streamhmm.ingest.readings import Reading
from streamhmm.ingest.repeats import Seen, note_message
from streamhmm.ingest.routes import Routes
from streamhmm.protocol.messages import Incoming, Outgoing
from streamhmm.protocol.topics import stream_name
from streamhmm.recordings.payloads import aliases, table_messages
from streamhmm.recordings.recording import read_recording
from streamhmm.tables.options import TableOptions
from streamhmm.tables.readings import open_for_model

Timed = tuple[float, Incoming]

_MESSAGES_AT_ONCE = 256


class Playlist:
    """Waits in `spool`, a temporary file, so that memory stays flat."""

    def __init__(self, setup: Setup, decoders: list[DecoderSetup], spool: IO[bytes]) -> None:
        self._setup, self.decoders, self._spool = setup, decoders, spool
        self.count = 0
        self.are_times_sent = True

    def add_recording(self, path: Path, routes: Routes, on_progress: OnProgress) -> None:
        self._add(_as_live(read_recording(path, on_progress), routes))

    def add_table(
        self,
        path: Path,
        options: TableOptions,
        stream_name: str | None,
        on_progress: OnProgress,
        *,
        paced: bool,
    ) -> None:
        decoder = self.decoders[0]
        zones = [source.zone for source in decoder.sources if source.zone]
        options = replace(options, timezone=options.timezone or next(iter(zones), None))
        with open_for_model(decoder.model, path, options, on_progress, aliases(decoder)) as table:
            self.are_times_sent = bool(table.time_columns)
            self._add(table_messages(decoder, table, stream_name, paced=paced))

    def warn_of_lost_times(self) -> None:
        """For a replay that is not in real time."""
        for decoder in self.decoders:
            has_field = all(source.time_field for source in decoder.sources)
            needs_times = decoder.settings.tick or decoder.model.continuous
            if needs_times and not (has_field and self.are_times_sent):
                lack = "the table has no times" if has_field else "an input has no time_field"
                warnings.warn(
                    f"decoders.{decoder.name} steps by the clock and {lack}, so its results will "
                    "differ from the real ones. Give --speed 1, or use backtest or decode.",
                    stacklevel=2,
                )

    def __iter__(self) -> Iterator[Timed]:
        self._spool.seek(0)
        with suppress(EOFError):
            while True:
                yield from pickle.load(self._spool)

    def endings(self) -> list[Outgoing]:
        """An `end` for each stream that the messages reach."""
        streams = {
            (d.name, s): None for _, m in self for d in self.decoders for s in _streams(d, m)
        }
        return [Outgoing(self._setup.topics.of(*key, "command"), b"end", 1) for key in streams]

    def _add(self, messages: Iterator[Timed]) -> None:
        while batch := list(islice(messages, _MESSAGES_AT_ONCE)):
            pickle.dump(batch, self._spool)
            self.count += len(batch)


def _as_live(recording: Iterable[Timed], routes: Routes) -> Iterator[Timed]:
    """A replay retains nothing, so it leaves out the retained messages that a daemon would."""
    seen: dict[str, Seen] = {}
    for time, message in recording:
        topic, retained = message.topic, message.retain
        if topic not in seen:
            if not routes.is_input(topic):
                continue
            seen[topic] = {}
        if retained and routes.topics.split(topic):  # a command
            continue
        if note_message(seen[topic], message) in ("first", "new"):
            yield time, message


def _streams(decoder: DecoderSetup, message: Incoming) -> Iterator[str]:
    for source in decoder.sources:
        if source.takes(message.topic):
            level = source.pattern.stream_of(message.topic)
            with suppress(InputError):
                for reading in decoder.plan.readers[source.topic].read(message.payload):
                    if isinstance(reading, Reading):
                        yield stream_name(level, reading.stream)
