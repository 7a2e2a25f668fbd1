import os
import signal
from pathlib import Path

import click


@click.command("run")
@click.argument("config", type=click.Path(path_type=Path))
def command(config: Path) -> None:
    """Decode the streams that CONFIG names, until stopped.

    SIGHUP reloads the config and its models.
    """
    # Until the service sets its own handlers, there is nothing to save and nothing to reload.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)

    import asyncio

    from streamhmm.service.main import serve

    asyncio.run(serve(config))
