from pathlib import Path

import click


@click.command("run")
@click.argument("config", type=click.Path(path_type=Path))
def command(config: Path) -> None:
    """Decode the streams that CONFIG names, until stopped.

    SIGHUP reloads the config and its models.
    """
    import asyncio

    from streamhmm.service.main import serve

    asyncio.run(serve(config))
