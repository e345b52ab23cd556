"""The `hermes-kernel` command.

Each module here that defines `command` is a subcommand. They import what they need only when they
run, so that `--help` is quick.
"""

import pkgutil
from importlib import import_module

import click

_MODULES = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]


@click.group(
    commands=[module.command for module in _MODULES if hasattr(module, "command")],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="hermes-kernel")
def main() -> None:
    """Run Python that calls MCP tools, in a kernel whose every call is checked."""
