from pathlib import Path

import click

_MODEL_KEYS = {"states", "emissions", "transitions"}


@click.command("check")
@click.argument("file", type=click.Path(path_type=Path))
def command(file: Path) -> None:
    """Validate a model, or a config with its models."""
    from streamhmm.cluster.layout import Layout
    from streamhmm.files.config import load
    from streamhmm.model.model import Model
    from streamhmm.mqtt import check_credentials
    from streamhmm.schema import located, read_toml

    def described(model: Model) -> str:
        return f"states {', '.join(model.states)}; inputs {', '.join(model.inputs)}"

    if (table := read_toml(file)).keys() & _MODEL_KEYS:
        click.echo(f"{file}: a valid model: {described(Model.from_table(table, source=file))}")
        return
    config, setup = load(file)
    with located(file):
        check_credentials(config.broker)
        whole = Layout(config, setup).whole if config.cluster else {}
    click.echo(f"{file}: a valid config for {config.broker.address}")
    for name, decoder in setup.decoders.items():
        topics = ", ".join(source.topic for source in decoder.sources)
        click.echo(f"  {name}: {described(decoder.model)}; from {topics}")
        if name in whole:
            click.echo(f"    not spread over partitions: {whole[name]}")
