"""What the commands share in talking to their user."""

import math

import click


class _Positive(click.ParamType):
    name = "number"

    def convert(
        self, value: str | float, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        number: float = click.FLOAT.convert(value, param, ctx)
        if not 0 < number < math.inf:
            self.fail(f"{value} is not a finite number above 0", param, ctx)
        return number


POSITIVE = _Positive()

seconds_option = click.option(
    "--seconds", type=POSITIVE, metavar="N", help="Stop after this long. Default: at Ctrl-C."
)


def say(line: str) -> None:
    click.echo(line, err=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
