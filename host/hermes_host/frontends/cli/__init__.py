"""The `hermes-kernel` command.

Each operation is a subcommand, and so is each module here that defines `command`. They import what
they need only when they run, so that `--help` is quick.
"""

import pkgutil
from importlib import import_module

import click

from hermes_host.frontends.cli import derived

_MODULES = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]


@click.group(
    commands=[*derived.commands(), *(m.command for m in _MODULES if hasattr(m, "command"))],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="hermes-kernel")
def main() -> None:
    """Run Python that calls MCP tools, in a kernel whose every call is checked."""
