"""`hermes-kernel install`."""

import sys
from pathlib import Path
from typing import Any

import click

from hermes_host.frontends.cli import common
from hermes_host.frontends.cli.notebook_options import (
    NotebookOptions,
    as_bad_usage,
    notebook_options,
)


@click.command("install")
@click.option("--user", is_flag=True, help="Install for this user (the default).")
@click.option("--sys-prefix", is_flag=True, help="Install into this Python environment.")
@click.option(
    "--prefix", type=click.Path(path_type=Path), metavar="DIR", help="Into DIR/share/jupyter."
)
@click.option("--name", help="Another name than hermes, to keep several configs side by side.")
@notebook_options
def command(
    user: bool, sys_prefix: bool, prefix: Path | None, name: str | None, **options: Any
) -> None:
    """Register the Jupyter kernelspec hermes. It remembers the config and these options."""
    from hermes_host.frontends.jupyter import kernelspec

    if user + sys_prefix + (prefix is not None) > 1:
        raise common.BadUsage("Give only one of --user, --sys-prefix and --prefix.")
    name = (name or kernelspec.NAME).lower()
    with as_bad_usage():
        spec = NotebookOptions(**options).kernelspec(kernelspec.title(name))
        folder = kernelspec.install(spec, name, Path(sys.prefix) if sys_prefix else prefix)
    click.echo(f"Installed the kernelspec {name} in {folder}")
