"""`hermes-kernel lab`."""

import sys
from typing import Any

import click

from hermes_host.frontends.cli.notebook_options import (
    NotebookOptions,
    as_bad_usage,
    notebook_options,
)


@click.command("lab", context_settings={"ignore_unknown_options": True})
@notebook_options
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(arguments: tuple[str, ...], **options: Any) -> None:
    """Open JupyterLab on the kernel hermes, without installing it. ARGUMENTS go to JupyterLab.

    With no options of ours, an installed kernelspec hermes is used as it is.
    """
    from hermes_host.frontends.jupyter import kernelspec

    name, chosen = kernelspec.NAME, NotebookOptions(**options)
    with as_bad_usage():
        installed = kernelspec.installed(name) if chosen.are_defaults else None
        spec = installed or chosen.kernelspec(kernelspec.title(name))
        sys.exit(kernelspec.run_lab(arguments, spec, name))
