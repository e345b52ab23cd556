"""The `hermes-kernel` command.

Each operation is a subcommand, and so is each click command that a module of this package defines.
Commands import what they need only when they run, so that `--help` is quick.
"""

import pkgutil
from importlib import import_module
from typing import Any

import click

from hermes_host import interpreter
from hermes_host.errors import HostError
from hermes_host.frontends import cli_common
from hermes_host.frontends.cli import derived

_MODULES = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
_DEFINED = [value for module in _MODULES for value in vars(module).values()]


class _Group(click.Group):
    """Prepares the process for any subcommand, and prints a HostError without a traceback."""

    def invoke(self, context: click.Context) -> Any:
        import logging

        interpreter.take_ownership()
        # The SDK logs tracebacks for faults that we report in a sentence.
        logging.getLogger("mcp").setLevel(logging.CRITICAL)
        try:
            return super().invoke(context)
        except HostError as error:
            raise cli_common.BadUsage(cli_common.printable(str(error))) from None


@click.group(
    cls=_Group,
    commands=[*derived.commands(), *(c for c in _DEFINED if isinstance(c, click.Command))],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="hermes-kernel")
def main() -> None:
    """Run Python that calls MCP tools, in a kernel whose every call is checked."""
