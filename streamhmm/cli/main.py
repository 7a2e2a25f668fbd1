"""The entry point: finds the commands, and turns a user's mistake into exit status 2."""

import pkgutil
import warnings
from importlib import import_module

import click

from streamhmm.cli import commands
from streamhmm.errors import InputError


class _Mistake(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = import_module(f"{commands.__name__}.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command

    def invoke(self, ctx: click.Context) -> object:
        warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise _Mistake(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="streamhmm", prog_name="streamhmm")
def main() -> None:
    """Turn noisy sensor streams into states, with hidden Markov models."""
