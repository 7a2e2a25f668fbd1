"""`streamhmm record`: MQTT traffic in, a recording out."""

import sys
from contextlib import nullcontext
from pathlib import Path

import click

from streamhmm.cli.options import TARGET
from streamhmm.cli.output import counted, say, seconds_option
from streamhmm.errors import InputError


@click.command()
@click.argument("config_file", metavar="[CONFIG]", required=False, type=click.Path(path_type=Path))
@click.option(
    "--topic",
    "topics",
    multiple=True,
    metavar="FILTER",
    help="Record this, in place of a config's topics. Can be repeated.",
)
@click.option("--broker", metavar="URL", help="With no CONFIG. Default: mqtt://127.0.0.1:1883.")
@click.option(
    "-o", "--output", type=TARGET, default="-", help="Add to this file. Default: standard output."
)
@seconds_option
@click.option("--count", type=click.IntRange(1), metavar="N", help="Stop after N messages.")
def command(
    config_file: Path | None,
    topics: tuple[str, ...],
    broker: str | None,
    output: Path,
    seconds: float | None,
    count: int | None,
) -> None:
    """Record what devices publish, a line of JSON for each message.

    Takes the inputs, availability topics and commands of CONFIG, whose models need not exist
    yet. With no config, give --topic.
    """
    import asyncio

    from streamhmm import logs
    from streamhmm.config.service import ServiceConfig
    from streamhmm.files.config import load_broker, load_config
    from streamhmm.ingest.routes import Routes
    from streamhmm.protocol.topics import Pattern
    from streamhmm.schema import located
    from streamhmm.tools.listening import Listener, until_stopped
    from streamhmm.tools.recorder import Recorder, appending

    if not config_file and not topics:
        raise InputError("give a CONFIG, or a --topic such as 'zigbee2mqtt/#'")
    if config_file and broker:
        raise InputError(f"--broker: {config_file} names the broker; give only one of them")
    config = load_config(config_file) if config_file else None
    with located("--topic" if topics else config_file):
        service = config.service if config else ServiceConfig()
        routes = Routes(service.settings(config.decoders if config and not topics else {}))
        filters = [Pattern(topic).filter for topic in topics]
    listener = Listener(
        config.broker if config else load_broker(broker), routes.input_filters(*filters), say
    )

    logs.configure("warning")
    with nullcontext(sys.stdout.buffer) if str(output) == "-" else appending(output) as target:
        recorder = Recorder(target, lambda topic: routes.is_input(topic, filters), count)
        asyncio.run(until_stopped(listener.run(recorder.take), seconds))
    listener.require_contact()
    say(f"Recorded {counted(recorder.count, 'message')}.")
