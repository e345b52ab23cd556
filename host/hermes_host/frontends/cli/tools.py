"""`hermes-kernel tools`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hermes_host.frontends.cli import common

if TYPE_CHECKING:
    from hermes_host import Host, ToolStatus


@click.command("tools")
@click.argument("query", required=False, default="")
@common.config_option
@common.json_option
def command(query: str, config: Path | None, as_json: bool) -> None:
    """List every tool, or those that match QUERY: whether it can be called, and if not, why."""

    async def work(host: "Host") -> int:
        rows = [row for row in await host.tools() if _matches(row, query)]
        if as_json:
            click.echo(json.dumps([asdict(row) for row in rows], indent=2))
        else:
            _print_table(rows)
        common.warn(*host.warnings())
        return 0

    common.run_with_host(config, work)


def _matches(row: "ToolStatus", query: str) -> bool:
    text = f"{row.name} {row.server}/{row.tool} {row.description}".lower()
    return all(word in text for word in query.lower().split())


def _print_table(rows: "list[ToolStatus]") -> None:
    width = max((len(row.name) for row in rows), default=0)
    for row in rows:
        standing = "callable" if row.callable else f"{row.reason}: {row.detail}"
        click.echo(f"{row.name:{width}}  {common.printable(standing)}")
    click.echo(f"{sum(row.callable for row in rows)} of {len(rows)} tools can be called.")
