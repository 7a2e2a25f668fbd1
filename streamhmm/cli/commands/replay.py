"""`streamhmm replay`: a table or a recording in, MQTT messages out."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamhmm.cli.output import counted, positive, say
from streamhmm.cli.progress import progress
from streamhmm.cli.table_options import table_options
from streamhmm.errors import InputError, quoted, suggestion
from streamhmm.tables.options import TableOptions

if TYPE_CHECKING:
    from streamhmm.files.config import Loaded
    from streamhmm.recordings.playlist import Playlist


@click.command()
@click.argument("config_file", metavar="CONFIG", type=click.Path(path_type=Path))
@click.argument("file", type=click.Path(allow_dash=True, path_type=Path))
@click.option(
    "--speed", type=positive, metavar="N", help="N times real time. Default: as fast as is safe."
)
@click.option("--decoder", metavar="NAME", help="Feed this one of the config's decoders.")
@click.option("--stream-name", metavar="NAME", help="The stream of a table. Default: default.")
@click.option("--end", is_flag=True, help="Afterwards, end each stream's episode.")
@table_options
def command(
    config_file: Path,
    file: Path,
    speed: float | None,
    decoder: str | None,
    stream_name: str | None,
    end: bool,
    options: TableOptions,
) -> None:
    """Publish a table or a recording to a config's input topics.

    A row of FILE (- for standard input) becomes the messages that the inputs expect.
    """
    import asyncio

    from streamhmm.files.config import load
    from streamhmm.files.source import source_name
    from streamhmm.ingest.routes import Routes
    from streamhmm.recordings.playlist import Playlist
    from streamhmm.recordings.recording import is_recording

    config, setup = loaded = load(config_file)
    if decoder is not None and decoder not in setup.decoders:
        hint = suggestion(decoder, setup.decoders)
        raise InputError(f"--decoder: {config_file} has no decoder {quoted(decoder)}; {hint}")
    chosen = {name: each for name, each in config.decoders.items() if decoder in (None, name)}
    first, *others = chosen.values()

    with tempfile.TemporaryFile() as spool:
        playlist = Playlist(setup, [setup.decoders[name] for name in chosen], spool)
        with progress(f"Reading {file}") as report:
            if is_recording(file):
                if stream_name is not None or options != TableOptions():
                    raise InputError(f"{source_name(file)}: is a recording; drop the table options")
                playlist.add_recording(file, Routes(config.settings(*chosen)), report)
            elif any(other.inputs != first.inputs for other in others):
                raise InputError(f"{config_file}: choose among {', '.join(chosen)} with --decoder")
            else:
                playlist.add_table(file, options, stream_name, report, paced=speed is not None)
        if not playlist.count:
            topics = ", ".join(s.topic for d in playlist.decoders for s in d.sources)
            raise InputError(f"{source_name(file)}: has nothing for {topics}")
        if speed != 1:
            playlist.warn_of_lost_times()
        asyncio.run(_play(loaded, playlist, speed, end))


async def _play(loaded: "Loaded", playlist: "Playlist", speed: float | None, end: bool) -> None:
    from streamhmm import logs
    from streamhmm.mqtt import LinkError, connect
    from streamhmm.tools.player import Player

    broker, player = loaded.config.broker, None
    endings = playlist.endings() if end else []
    logs.configure("warning")
    try:
        async with connect(broker) as link:
            player = Player(link, loaded.setup.topics, playlist.decoders[0].name, say)
            await player.start(expect_daemon=broker.embedded)
            with progress("Publishing") as report:
                await player.play(playlist, speed, lambda sent: report(sent / playlist.count))
            for ending in endings:
                await player.send(ending)
            await player.finish()
    except LinkError as error:
        if player and player.sent:
            done = f"at most {player.sent:,} of {counted(playlist.count, 'message')} went out"
            raise click.ClickException(f"{broker.address}: {error}; {done}") from None
        advice = "; this broker is embedded, so start `streamhmm run` first" * broker.embedded
        raise InputError(f"{broker.address}: {error}{advice}") from None
    if link.rejected:
        raise click.ClickException(f"the broker refused {counted(link.rejected, 'message')}")
    ended = f", and ended {counted(len(endings), 'stream')}" * end
    say(f"Published {counted(playlist.count, 'message')} to {broker.address}{ended}.")
    if player.status != b"online":
        say(f"No daemon is online on {loaded.setup.topics.status}.")
