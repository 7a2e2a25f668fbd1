"""`streamhmm demo`: the whole product at work, with nothing to set up."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from streamhmm.cli.output import say, seconds_option

if TYPE_CHECKING:
    from streamhmm.demo.laundry import Laundry


@click.command()
@seconds_option
def command(seconds: float | None) -> None:
    """See simulated washing machines decoded live.

    Starts a broker, the daemon and its page on free loopback ports, and leaves nothing behind.
    """
    with suppress(KeyboardInterrupt):  # before there is anything to sum up
        import asyncio

        from streamhmm import logs
        from streamhmm.demo.laundry import Laundry
        from streamhmm.kernels.compiler import on_first_compile

        logs.configure("error")
        on_first_compile(
            lambda: say("Compiling kernels for this processor, and caching them for later starts.")
        )
        asyncio.run(_show(Laundry(), seconds))


async def _show(laundry: "Laundry", seconds: float | None) -> None:
    from rich.console import Console
    from rich.live import Live

    from streamhmm.cli.views import laundry as view
    from streamhmm.demo.laundry import MINUTES_A_SECOND
    from streamhmm.tools.listening import until_stopped

    console = Console()
    if sys.stdout.isatty() and console.is_interactive and console.encoding.startswith("utf"):
        with Live(console=console, auto_refresh=False) as live:

            def draw() -> None:
                live.update(view.strips(laundry, *console.size), refresh=True)

            async with laundry.open() as link:
                await until_stopped(laundry.wash(link, draw), seconds)
            draw()
    else:

        def print_each_second() -> None:
            if all(m.minutes % MINUTES_A_SECOND == 1 for m in laundry.machines.values()):
                click.echo("\n".join(view.lines(laundry)))

        async with laundry.open() as link:
            click.echo("\n".join(view.introduction(laundry)))
            await until_stopped(laundry.wash(link, print_each_second), seconds)
    click.echo("\n" + "\n".join(view.summary(laundry)))
