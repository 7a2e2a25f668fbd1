"""`streamhmm schema`: JSON Schemas, for editors and consumers."""

import json

import click

_KINDS = ("config", "model", "estimate", "state", "path", "anomaly", "error")


@click.command()
@click.argument("kind", type=click.Choice(_KINDS, case_sensitive=False))
def command(kind: str) -> None:
    """Print the JSON Schema of a config, a model or a message."""
    from streamhmm.files.json_schemas import json_schema

    click.echo(json.dumps(json_schema(kind), indent=2))
