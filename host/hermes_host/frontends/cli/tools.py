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
@click.argument("query", nargs=-1)
@common.config_option
@common.json_option
def command(query: tuple[str, ...], config: Path | None, as_json: bool) -> None:
    """List every tool, whether it can be called, and if not, why.

    With a QUERY, list the best matches first. If it is a tool's full name, show its signature.
    """
    from hermes_host.tools.finder import Finder

    words = " ".join(query).strip()

    async def work(host: "Host") -> int:
        every = await host.tools()
        named = [row for row in every if row.tool and words in _full_names(row)]
        rows = named or (Finder(every).search(words) if words else every)
        if as_json:
            click.echo(json.dumps([asdict(row) for row in rows], indent=2))
        elif len(named) == 1:
            click.echo(common.printable(await host.describe(words)))
        elif words and not rows:
            click.echo(f"Nothing matches among {len(every)} tools.")
        else:
            _print_table(rows)
        common.warn(*host.warnings())
        return 0

    common.run_with_host(config, work)


def _full_names(row: "ToolStatus") -> tuple[str, str]:
    return row.name, f"{row.server}/{row.tool}"


def _print_table(rows: "list[ToolStatus]") -> None:
    from hermes_stubs.search import summary

    width = max((len(row.name) for row in rows), default=0)
    for row in rows:
        how = "asks first" if row.needs_approval else "callable"
        about = f"{how}  {summary(row.description)}".rstrip()
        standing = about if row.callable else f"{row.reason}: {row.detail}"
        click.echo(f"{row.name:{width}}  {common.printable(standing)}")
    click.echo(f"{sum(row.callable for row in rows)} of {len(rows)} tools can be called.")
