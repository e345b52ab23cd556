"""`hermes-kernel serve`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hermes_host.frontends.cli import common

if TYPE_CHECKING:
    from hermes_host import Host


@click.command("serve")
@click.option(
    "--read-only", is_flag=True, help="Refuse every tool that may write, even if granted."
)
@click.option(
    "--tools",
    default="execute_code",
    metavar="NAMES|all",
    help="Which to offer, with commas between: execute_code (the default), search_tools, describe.",
)
@common.config_option
def command(read_only: bool, tools: str, config: Path | None) -> None:
    """Offer execute_code as an MCP server on stdio."""
    from hermes_host.frontends.mcp_server import TOOL_NAMES, serve_stdio
    from hermes_host.tools.stdio import NESTED_MARKER

    # The config's loader skips the entries that it recognises as this program. This catches one
    # that is hidden behind a wrapper script.
    if os.environ.get(NESTED_MARKER):
        raise common.BadUsage("This server is hermes-kernel itself, so it is skipped.")

    offered = _chosen(tools, TOOL_NAMES)

    async def work(host: "Host") -> int:
        common.warn(*host.warnings())
        await serve_stdio(host, offered)
        return 0

    common.run_with_host(config, work, read_only=read_only)


def _chosen(text: str, known: tuple[str, ...]) -> set[str]:
    names = set(text.lower().replace(",", " ").split())
    if not names or (unknown := names - {"all", *known}):
        fault = f"has no {min(unknown)!r}" if names else "is empty"
        raise common.BadUsage(f"--tools {fault}. Use all, or some of {', '.join(known)}.")
    return set(known) if "all" in names else names
