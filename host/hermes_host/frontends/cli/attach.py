"""The commands `sessions` and `attach`, which list live sessions and open them in Jupyter."""

import json
import sys
from pathlib import Path

import click

from hermes_host.frontends import cli_common
from hermes_stubs.text import aligned

_KERNELSPEC = "hermes-attached"
_COLUMNS = {
    "id": "SESSION",
    "state": "STATE",
    "execution_count": "CELLS",
    "pid": "HOST",
    "workspace": "WORKSPACE",
}


@click.command("sessions")
@cli_common.config_option
@cli_common.json_option
def sessions(config: Path | None, as_json: bool) -> None:
    """List the live sessions of this user's hosts, for `attach`."""
    import asyncio

    from hermes_host.frontends.live_hosts import live_sessions

    live, warnings = asyncio.run(live_sessions(config))
    rows = [session.row for session in live]
    if as_json:
        click.echo(json.dumps(rows, indent=2))
    else:
        texts = [["-" if row[key] is None else str(row[key]) for key in _COLUMNS] for row in rows]
        none = "No session is live. If a host has its own state_dir, give its --config."
        lines = aligned([list(_COLUMNS.values()), *texts]) if rows else [none]
        click.echo(cli_common.printable("\n".join(lines)))
    cli_common.warn(*warnings)


@click.command("attach", context_settings={"ignore_unknown_options": True})
@click.argument("session")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@click.option("--console", is_flag=True, help="Open jupyter console on the session.")
@click.option("--lab", is_flag=True, help="Open JupyterLab, with the session as its kernel.")
@click.option("--connection-file", type=click.Path(path_type=Path), hidden=True)
@cli_common.config_option
@cli_common.json_option
def attach(
    session: str,
    arguments: tuple[str, ...],
    console: bool,
    lab: bool,
    connection_file: Path | None,
    config: Path | None,
    as_json: bool,
) -> None:
    """Open a live SESSION. Leaving does not end it.

    Prints a connection file for `jupyter console --existing`, unless told to open a frontend,
    which then gets the ARGUMENTS.
    """
    import asyncio

    from hermes_host.frontends import live_hosts
    from hermes_host.frontends.jupyter import kernelspec, process

    if console + lab + as_json > 1:
        raise cli_common.BadUsage("Give only one of --console, --lab and --json.")
    if arguments and not (console or lab or connection_file):
        raise cli_common.BadUsage(
            f"{arguments[0]!r} is an argument for Jupyter. Add --console or --lab."
        )
    live, warnings = asyncio.run(live_hosts.live_sessions(config))
    cli_common.warn(*warnings)
    # Only Jupyter gives this option, when it starts the kernelspec that is written below.
    if connection_file:
        wanted = next((each for each in live if session in (each.row["id"], each.full_id)), None)
        asyncio.run(process.serve_attached(connection_file, wanted))
        return
    found = live_hosts.choose(live, session)
    if console or lab:
        options = ["--config", str(config.expanduser().absolute())] if config else []
        title = f"Session {found.row['id']} (attached)"
        spec = kernelspec.kernelspec(title, ["attach", *options], found.full_id)
        run = kernelspec.run_console if console else kernelspec.run_lab
        sys.exit(run(arguments, spec, _KERNELSPEC))
    else:
        path = asyncio.run(found.connection_file())
        click.echo(json.dumps({**found.row, "connection_file": path}) if as_json else path)
