"""What the commands share in talking to their user."""

import math

import click


def positive(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise ValueError(f"{text} is not a finite number above 0")
    return number


seconds_option = click.option(
    "--seconds", type=positive, metavar="N", help="Stop after this long. Default: at Ctrl-C."
)


def say(line: str) -> None:
    click.echo(line, err=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def echo_json(value: object) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(value)))
