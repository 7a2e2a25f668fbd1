from pathlib import Path

import click


@click.command("cluster-config")
@click.argument("config", type=click.Path(path_type=Path))
def command(config: Path) -> None:
    """Print the lines to add to each NATS server's config."""
    from streamhmm.cluster.layout import Layout
    from streamhmm.files.config import load
    from streamhmm.schema import located

    loaded = load(config)
    with located(config):
        click.echo(Layout(*loaded).server_config())
