"""The command `login`, which signs in to a server with OAuth."""

from pathlib import Path

import click

from hermes_host.errors import HostError
from hermes_host.frontends import cli_common


@click.command("login")
@click.argument("server")
@cli_common.config_option
@cli_common.client_option
def command(server: str, config: Path | None, client: str | None) -> None:
    """Sign in to SERVER with OAuth, in a browser. Running hosts use the login at once."""
    import asyncio

    from hermes_host.config.source import find_config
    from hermes_host.launchers.sandbox_spec import config_source
    from hermes_host.tools.mcp.oauth import Account

    source = config_source(config or find_config(), client=client)
    loaded = source.last_valid
    # A remote server stays direct until this login has succeeded.
    followed = (view.servers[server] for view in source.clients.values() if server in view.servers)
    direct = (each.config for each in followed if each.state == "direct")
    entry = loaded.mcp_servers.get(server) or next(direct, None)
    if entry is None:
        known = ", ".join(sorted(loaded.mcp_servers)) or "none"
        raise cli_common.BadUsage(f"No server {server!r} is configured. Servers: {known}.")
    if entry.problem:
        raise cli_common.BadUsage(f"The server {server!r} is unavailable: {entry.problem}.")
    account = Account(server, entry, loaded.state_folder)
    if not account.is_possible:
        cure = (
            "Set auth: oauth in its entry." if entry.url else "Only a server with a url can use it."
        )
        raise cli_common.BadUsage(f"The server {server!r} does not use OAuth. {cure}")

    try:
        asyncio.run(account.log_in(_confirm_issuer))
    except HostError as error:
        message = f"The login to {server!r} failed: {error}."
        raise click.ClickException(cli_common.printable(message)) from None
    click.echo(f"Logged in to {server!r}.")


def _confirm_issuer(issuer: str) -> None:
    name = cli_common.printable(issuer)
    prompt = f"The server says that {name} signs you in. Send your client_secret there?"
    click.confirm(prompt, abort=True, err=True)
