"""`streamhmm demo`: the whole product at work, with nothing to set up."""

from contextlib import suppress

import click

from streamhmm.cli.output import say, seconds_option


@click.command()
@seconds_option
def command(seconds: float | None) -> None:
    """See simulated washing machines decoded live.

    Starts a broker, the daemon and its page on free loopback ports, and leaves nothing behind.
    """
    with suppress(KeyboardInterrupt):  # before there is anything to sum up
        import asyncio

        from streamhmm import logs
        from streamhmm.cli.views.laundry import show
        from streamhmm.demo.laundry import Laundry
        from streamhmm.kernels.compiler import on_first_compile

        logs.configure("error")
        on_first_compile(
            lambda: say("Compiling kernels for this processor, and caching them for later starts.")
        )
        asyncio.run(show(Laundry(), seconds))
