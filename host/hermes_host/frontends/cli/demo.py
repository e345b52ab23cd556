"""The command `demo`, which runs a short tour against a bundled server."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from hermes_host.frontends import cli_common

if TYPE_CHECKING:
    from hermes_host import Host


@click.command("demo")
@click.option("--config", type=click.Path(path_type=Path), hidden=True)
@cli_common.json_option
def command(config: Path | None, as_json: bool) -> None:
    """Run a few cells against a bundled MCP server. Needs no config."""
    from hermes_host.frontends.demo import tour

    if config is not None:
        cli_common.warn("The demo brings its own config, so --config is ignored.")

    async def work(host: "Host") -> int:
        return 0 if await tour.run(host, as_json=as_json) else cli_common.FAILED

    cli_common.run_with_host(tour.CONFIG, work)
