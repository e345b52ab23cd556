"""`hermes-kernel kernel`, which a kernelspec names."""

from pathlib import Path
from typing import Any

import click

from hermes_host.frontends.cli.notebook_options import (
    NotebookOptions,
    as_bad_usage,
    notebook_options,
)


# Some frontends add options that are meant for ipykernel.
@click.command(
    "kernel",
    hidden=True,
    context_settings={"ignore_unknown_options": True, "allow_extra_args": True},
)
@click.option("--connection-file", type=click.Path(path_type=Path), required=True)
@notebook_options
def command(connection_file: Path, **options: Any) -> None:
    """Be a notebook's host, on the sockets that Jupyter has chosen."""
    import asyncio
    import logging

    from hermes_host.frontends.jupyter.process import serve_notebook

    logging.getLogger("mcp").setLevel(logging.CRITICAL)
    chosen = NotebookOptions(**options)
    with as_bad_usage():
        asyncio.run(serve_notebook(connection_file.absolute(), chosen.config, chosen.flags))
