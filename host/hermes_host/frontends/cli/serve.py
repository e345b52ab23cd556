"""The command `serve`, which offers the host to MCP clients over stdio or HTTP."""

import gc
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hermes_host.frontends import cli_common
from hermes_host.serving.operations.table import OPERATIONS

if TYPE_CHECKING:
    from hermes_host import Host
    from hermes_host.serving.mcp.description import ServerDescription

# The host has this long to save named sessions after a client kills the process that it started.
_CLOSING_SECONDS = 30


@click.command("serve")
@click.option(
    "--read-only", is_flag=True, help="Refuse every tool that may write, even if granted."
)
@click.option(
    "--tools",
    default="execute_code",
    metavar="NAMES|all",
    help=f"The tools to offer over MCP, separated by commas: {', '.join(OPERATIONS)}. "
    "By default only the first.",
)
@click.option(
    "--http",
    metavar="HOST:PORT",
    help="Serve MCP at /mcp and the API at /v1, in place of stdio. Port 0 takes a free one.",
)
@click.option(
    "--allow-host", multiple=True, metavar="NAME", help="Another name that requests may be sent to."
)
@click.option(
    "--client",
    type=click.Choice([*cli_common.CLIENTS, "generic"], False),
    help="The one client to follow, and the profile to use: when to yield, and a reply's size and "
    "form. By default, all that the config names are followed, and the client's name picks a "
    "profile.",
)
@click.option(
    "--yield-after",
    type=float,
    metavar="SECONDS",
    help="After this long, reply that the cell is still running and let it go on. By default, the "
    "profile decides.",
)
@cli_common.config_option
def command(
    read_only: bool,
    tools: str,
    http: str | None,
    allow_host: tuple[str, ...],
    client: str | None,
    yield_after: float | None,
    config: Path | None,
) -> None:
    """Offer execute_code as an MCP server."""
    # The imports make many objects and no garbage, so collection is off until they are done.
    gc.disable()
    from hermes_host.processes.stand_in import fork_stand_in

    offered = _parse_tools(tools)
    address = None if http is None else _parse_address(http)
    if yield_after is not None and not yield_after >= 0:
        raise cli_common.BadUsage("--yield-after takes a number of seconds, 0 or more.")
    followed = client if client in cli_common.CLIENTS else None
    # Only before the fork is the client our parent.
    command_line = _command_line_of_parent() if followed and address is None else []
    is_closing = fork_stand_in(_CLOSING_SECONDS) if address is None else None

    from hermes_host.tools.mcp.process import NESTED_MARKER

    # The config's loader skips the entries that it recognises as this program. This catches one
    # that is hidden behind a wrapper script.
    if os.environ.get(NESTED_MARKER):
        raise cli_common.BadUsage("This server is hermes-kernel itself, so it is skipped.")

    async def work(host: "Host") -> int:
        from hermes_host.serving.mcp.description import PROFILES, ServerDescription
        from hermes_host.serving.mcp.stdio import serve_stdio
        from hermes_host.tools.mcp.connect import import_in_a_thread

        profile = client if client in PROFILES else None

        async def start() -> None:
            await host.start()
            cli_common.warn(*host.warnings())
            gc.freeze()
            gc.enable()

        description = ServerDescription(
            host, offered, client=profile, yield_after=yield_after, over_http=bool(http)
        )
        if address is not None:
            host.catalog.use_stored_listings()
            await start()
            await import_in_a_thread("hermes_host.serving.mcp.server")
            await _serve_http(host, *address, description, allow_host)
        elif is_closing is not None:
            await serve_stdio(host, description, start)
            is_closing.set()
        return 0

    cli_common.run_with_host(
        config,
        work,
        starts=False,
        for_a_person=False,
        read_only=read_only,
        client=followed,
        client_command_line=command_line,
    )


def _command_line_of_parent() -> list[str]:
    """Return the words of the command that started us, or none if the system does not show them."""
    import psutil

    try:
        return psutil.Process(os.getppid()).cmdline()
    except psutil.Error:
        return []


async def _serve_http(
    host: "Host",
    name: str,
    port: int,
    description: "ServerDescription",
    more_names: tuple[str, ...],
) -> None:
    from hermes_host.config.hosts import is_loopback
    from hermes_host.serving.http import app, server
    from hermes_host.serving.http.token import approver_token, server_token

    token, place = server_token(host.catalog.usable_config().state_folder)
    approver = approver_token(token)
    with server.listen(name, port) as listener:
        url_host = f"[{name}]" if ":" in name else name
        url = f"http://{url_host}:{listener.getsockname()[1]}"
        click.echo(f"Serving on {url} with the token in {place}", err=True)
        if not is_loopback(name):
            cli_common.warn("HTTP carries the token in the clear. Put a TLS proxy in front.")
        await app.serve_http(host, listener, token, description, (name, *more_names), approver)


def _parse_address(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[(.+)\]:|([^:]*):)?([0-9]{1,5})", text.strip())
    if found is None or int(found[3]) > 65535:
        raise cli_common.BadUsage("--http takes HOST:PORT, as in 127.0.0.1:8700.")
    return found[1] or found[2] or "127.0.0.1", int(found[3])


def _parse_tools(text: str) -> set[str]:
    names = set(text.lower().replace(",", " ").split())
    unknown = names - {"all", *OPERATIONS}
    if unknown or not names:
        fault = f"has no {min(unknown)!r}" if names else "is empty"
        raise cli_common.BadUsage(f"--tools {fault}. Use all, or some of {', '.join(OPERATIONS)}.")
    return set(OPERATIONS) if "all" in names else names
