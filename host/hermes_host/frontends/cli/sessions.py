"""`hermes-kernel sessions`."""

import json
from pathlib import Path

import click

from hermes_host.frontends.cli import common
from hermes_host.frontends.cli.notebook_options import as_bad_usage

_COLUMNS = {
    "id": "SESSION",
    "state": "STATE",
    "execution_count": "CELLS",
    "pid": "HOST",
    "workspace": "WORKSPACE",
}


@click.command("sessions")
@common.config_option
@common.json_option
def command(config: Path | None, as_json: bool) -> None:
    """List the live sessions of this user's hosts, for `attach`."""
    import asyncio

    from hermes_host.frontends.jupyter.visitor import live_sessions

    with as_bad_usage():
        sessions, warnings = asyncio.run(live_sessions(config))
    rows = [session.row for session in sessions]
    if as_json:
        click.echo(json.dumps(rows, indent=2))
    elif not rows:
        click.echo("No session is live. If a host has its own state_dir, give its --config.")
    else:
        texts = [["-" if row[key] is None else str(row[key]) for key in _COLUMNS] for row in rows]
        table = [list(_COLUMNS.values()), *texts]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for line in table:
            click.echo(common.printable("  ".join(map(str.ljust, line, widths)).rstrip()))
    common.warn(*warnings)
