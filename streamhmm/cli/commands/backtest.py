"""`streamhmm backtest`: a recording in, the daemon's messages out."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamhmm.cli.output import counted, say
from streamhmm.cli.progress import progress
from streamhmm.errors import InputError, quoted

if TYPE_CHECKING:
    from streamhmm.recordings.backtest import Backtest

_NOTEWORTHY = {
    "duplicates": "duplicates left out",
    "gaps": "ids that never came",
    "impossible": "readings impossible under the model",
    "forced": "pieces of path forced by max_window",
}


@click.command()
@click.argument("config", type=click.Path(path_type=Path))
@click.argument("recording", type=click.Path(allow_dash=True, path_type=Path))
def command(config: Path, recording: Path) -> None:
    """Print what the daemon would publish for a recording.

    Runs the daemon's own engine over RECORDING (- for standard input), with its times as the
    clock, and ends every episode at the last message. Uses no broker and no saved state.
    """
    from streamhmm.files.config import load
    from streamhmm.files.source import source_name
    from streamhmm.recordings.backtest import Backtest
    from streamhmm.recordings.recording import read_recording

    backtest = Backtest(load(config).setup)
    with progress(f"Backtesting {recording}", prints=True) as report:
        backtest.run(read_recording(recording, report), sys.stdout.buffer)
    if not backtest.messages:
        raise InputError(f"{source_name(recording)}: holds no messages")
    say(f"{source_name(recording)}: {counted(backtest.messages, 'message')}")
    for line in _summary(backtest):
        say(line)


def _summary(backtest: "Backtest") -> Iterator[str]:
    from streamhmm.times import format_time

    results = backtest.engine.results
    for name, runtime in backtest.engine.runtimes.items():
        steps, streams = results.counts[name, "steps"], len(runtime.streams)
        yield f"  {name}: {counted(steps, 'step')} in {counted(streams, 'stream')}"
        trouble = {kind: n for (decoder, kind), n in results.trouble.items() if decoder == name}
        if not steps and not trouble:
            topics = ", ".join(source.topic for source in runtime.setup.sources)
            yield (
                f"    Check its fields, and its topics ({topics}): "
                f"the recording starts with {quoted(backtest.first_topic)}"
            )
        elif steps and (silent := backtest.silent[name]):
            yield f"    no value ever came for {', '.join(silent)}; check the topic and field"
        if count := backtest.outages[name]:
            stream, time = backtest.first_outages[name]
            example = f"the first, {quoted(stream)}, by {format_time(time)}"
            yield f"    times that a stream went offline: {count:,}; {example}"
        for kind, words in _NOTEWORTHY.items():
            if count := results.counts[name, kind]:
                yield f"    {words}: {count:,}"
        for kind, count in trouble.items():
            first = backtest.first_errors.get((name, kind))
            example = f"; the first, on {quoted(first.topic)}: {first.reason}" if first else ""
            yield f"    errors of kind {kind}: {count:,}{example}"
