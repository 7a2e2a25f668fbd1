from pathlib import Path

import click


@click.command("cluster-config")
@click.argument("config", type=click.Path(path_type=Path))
def command(config: Path) -> None:
    """Print the lines to add to each NATS server's config."""
    from streamhmm.files.config import load
    from streamhmm.schema import located
    from streamhmm.service.cluster.layout import Layout

    loaded = load(config)
    with located(config):
        click.echo(Layout(*loaded).server_config())
