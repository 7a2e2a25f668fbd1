"""`streamhmm watch`: a running daemon's states, live."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamhmm.cli.output import say, seconds_option

if TYPE_CHECKING:
    from streamhmm.protocol.messages import Incoming
    from streamhmm.tools.board import Board
    from streamhmm.tools.listening import Listener

_FRAME_SECONDS = 0.25


@click.command()
@click.argument("config_file", metavar="CONFIG", type=click.Path(path_type=Path))
@seconds_option
def command(config_file: Path, seconds: float | None) -> None:
    """Follow the decoded states of a running daemon.

    A live table on a terminal. In a pipe, a line for each change, with tabs between its fields.
    """
    import asyncio

    from streamhmm import logs
    from streamhmm.files.config import load_config
    from streamhmm.protocol.topics import Topics
    from streamhmm.tools.board import Board
    from streamhmm.tools.listening import Listener, until_stopped

    config, live = load_config(config_file), sys.stdout.isatty()
    board = Board(Topics(config.service.topic_prefix), config.decoders, config.service.max_streams)
    filters = board.filters(detailed=live)
    listener = Listener(config.broker, filters, (lambda _: None) if live else say)
    logs.configure("error")
    asyncio.run(until_stopped((_show if live else _print)(board, listener), seconds))
    listener.require_contact()


async def _print(board: "Board", listener: "Listener") -> None:
    from streamhmm.cli.views.board import line

    def take(batch: list["Incoming"]) -> None:
        if news := board.take(batch):
            click.echo("\n".join(map(line, news)))

    await listener.run(take)


async def _show(board: "Board", listener: "Listener") -> None:
    import asyncio

    from rich.live import Live

    from streamhmm.cli.views.board import table

    def take(batch: list["Incoming"]) -> None:
        board.take(batch)

    listening, address = asyncio.create_task(listener.run(take)), listener.broker.address
    with Live(auto_refresh=False) as live:
        while not (await asyncio.wait([listening], timeout=_FRAME_SECONDS))[0]:
            live.update(table(board, address, listener.problem, live.console.height), refresh=True)
    await listening
