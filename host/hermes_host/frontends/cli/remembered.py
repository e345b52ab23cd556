"""The commands `remembered` and `forget`, which list remembered answers and take one back."""

import json
from pathlib import Path

import click

from hermes_host.errors import NotFound
from hermes_host.frontends import cli_common


@click.command("remembered")
@cli_common.config_option
@cli_common.json_option
def remembered(config: Path | None, as_json: bool) -> None:
    """List the rules that the answers always and always_any have stored, in every project."""
    from hermes_host.frontends.live_hosts import state_folders
    from hermes_host.storage.remembered import list_remembered

    found = [list_remembered(folder) for folder in state_folders(config)]
    rules = [rule for each, _ in found for rule in each]
    if as_json:
        click.echo(json.dumps([rule.to_dict() for rule in rules], indent=2))
    elif not rules:
        click.echo("No answer is remembered.")
    for rule in () if as_json else rules:
        owner = "" if rule.identity is None else f", for {rule.identity!r}"
        click.echo(cli_common.printable(f"{rule.id}  in {rule.workspace!r}{owner}\n  {rule.words}"))
    cli_common.warn(*(warning for _, warnings in found for warning in warnings))


@click.command("forget")
@click.argument("id")
@cli_common.config_option
def forget(id: str, config: Path | None) -> None:
    """Take back the answer that `remembered` lists under ID, in running hosts too."""
    from hermes_host.frontends.live_hosts import state_folders
    from hermes_host.storage import remembered as store

    missing, is_forgotten = "", False
    for folder in state_folders(config):
        try:
            rule = store.forget(folder, id.strip())
        except NotFound as error:
            missing = str(error)
        else:
            is_forgotten = True
            click.echo(cli_common.printable(f"Forgot {rule.cited}"))
    if not is_forgotten:
        raise click.ClickException(missing)
