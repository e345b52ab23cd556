"""The command `setup`, which moves a client's MCP servers behind the gate."""

from pathlib import Path

import click

from hermes_host.frontends import cli_common


@click.command("setup")
@click.argument("client", required=False)
@click.option("--keep", multiple=True, metavar="SERVER", help="Leave this server direct.")
@click.option("--yes", "-y", is_flag=True, help="Ask nothing, and mark no tool as read-only.")
@click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")
@click.option("--undo", is_flag=True, help="Take back what setup changed.")
@cli_common.config_option
def command(
    client: str | None,
    keep: tuple[str, ...],
    yes: bool,
    dry_run: bool,
    undo: bool,
    config: Path | None,
) -> None:
    """Move CLIENT's MCP servers behind hermes-kernel, and register it there.

    CLIENT is claude-code, codex, gemini, opencode, cursor, vscode or claude-desktop. By default it
    is the one whose files are found.
    """
    from hermes_host.frontends.setup.dialogue import Dialogue

    if undo and keep:
        raise cli_common.BadUsage("--undo takes everything back, so leave out --keep.")
    dialogue = Dialogue(yes=yes, dry_run=dry_run)
    chosen = dialogue.client(client, undo=undo)
    try:
        if undo:
            dialogue.undo(chosen)
        else:
            dialogue.set_up(chosen, config, keep)
    except click.Abort:
        click.echo(err=True)
        raise click.ClickException(
            "No answer came, so nothing was changed. Use --yes to skip the prompts."
        ) from None
