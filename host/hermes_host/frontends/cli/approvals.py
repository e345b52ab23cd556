"""The commands `approvals`, `approve` and `ui`, which show and answer approval requests."""

import json
import shutil
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hermes_host.errors import NotFound
from hermes_host.frontends import cli_common

if TYPE_CHECKING:
    from hermes_host.frontends.live_hosts import LiveInbox

_WATCH_SECONDS = 0.3
_NONE_WAITING = "No call is waiting. Calls wait here only if code_execution.approval_inbox is true."


@click.command("approvals")
@click.option("--watch", is_flag=True, help="Keep running, and print each new request.")
@cli_common.config_option
@cli_common.json_option
def approvals(watch: bool, config: Path | None, as_json: bool) -> None:
    """List the calls that wait for your approval. With --watch, --json prints one per line."""
    from hermes_host.frontends.live_hosts import LiveInbox

    inbox = LiveInbox(config)
    cli_common.run_remotely(_watch(inbox, as_json) if watch else _list(inbox, as_json))


@click.command("approve")
@click.argument("id")
@click.option(
    "--answer",
    type=click.Choice(["call", "batch", "cell", "always", "always_any", "no", "none"]),
    default="call",
    help="Allow the first call (the default), all that were shown, or the tool for the rest of "
    "the cell; allow all that were shown and remember it, for calls like them or for any "
    "arguments; or refuse the first, or all.",
)
@cli_common.config_option
def approve(id: str, answer: str, config: Path | None) -> None:
    """Answer the approval request that `approvals` lists under ID."""
    import asyncio

    from hermes_host.frontends.live_hosts import LiveInbox

    try:
        covers = asyncio.run(_answer(LiveInbox(config), id.strip(), answer))
    except NotFound as error:
        raise click.ClickException(f"{error} `hermes-kernel approvals` lists the rest.") from None
    click.echo(f"Answered: {answer}. {covers}".rstrip())


@click.command("ui")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Default: a free one.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@cli_common.config_option
def ui(port: int, no_browser: bool, config: Path | None) -> None:
    """Open a local page with the waiting approval requests and the history."""
    from hermes_host.frontends.ui.app import serve_page

    def announce(url: str) -> None:
        click.echo(f"The page is at {url}")
        click.echo("Whoever has that address can approve calls. Press Ctrl-C to stop.", err=True)

    cli_common.run_remotely(serve_page(config, port, announce, opens_browser=not no_browser))


async def _answer(inbox: "LiveInbox", id: str, answer: str) -> str:
    """Answer a request, and return what the rule that this stores will cover, if it stores one."""
    covers = ""
    if answer in ("always", "always_any"):
        rows, _ = await inbox.questions()
        for row in (row for row in rows if row["id"] == id):
            if not (covers := row.get("remembers", {}).get(answer, "")):
                raise click.ClickException(
                    f"The answer {answer} is not on offer for this request, which still waits. "
                    "`hermes-kernel approvals` shows the answers that it takes."
                )
    await inbox.answer(id, answer)
    return covers


async def _list(inbox: "LiveInbox", as_json: bool) -> int:
    rows, warnings = await inbox.questions()
    if as_json:
        click.echo(json.dumps(rows, indent=2))
    else:
        click.echo("\n".join(map(_describe, rows)) or _NONE_WAITING)
    cli_common.warn(*warnings)
    return 0


async def _watch(inbox: "LiveInbox", as_json: bool) -> int:
    import asyncio

    click.echo("Watching for approval requests. Press Ctrl-C to stop.", err=True)
    shown: list[str] = []
    while True:
        rows, warnings = await inbox.questions()
        for row in (row for row in rows if row["id"] not in shown):
            click.echo(json.dumps(row) if as_json else _describe(row))
        cli_common.warn(*(warning for warning in warnings if warning not in shown))
        shown = [*(row["id"] for row in rows), *warnings]
        await asyncio.sleep(_WATCH_SECONDS)


def _describe(row: dict[str, Any]) -> str:
    from hermes_host.tools.approvals.plain_text import folded
    from hermes_host.tools.approvals.requests import ApprovalRequest
    from hermes_host.tools.approvals.text import as_text

    left = max(row["expires_at"] - time.time(), 0)
    is_batch = len(row["batch"]) > 1
    session = f" in session {as_text(row['session'])}" if row["session"] else ""
    allow_option, refusal = (" --answer batch", "none") if is_batch else ("", "no")
    request = ApprovalRequest.from_row(row)
    command = f"hermes-kernel approve {row['id']}"
    # A host of an earlier release does not put its project into the request.
    project = "" if request.project else f" in {as_text(row['workspace'])}"
    lines = [
        f"{row['id']}  waits{project}{session} for {left:.0f} s more",
        request.question,
        "To fill in this form:  hermes-kernel ui"
        if request.form
        else f"To allow:   {command}{allow_option}",
        *(
            f"To allow and remember:  {command} --answer {answer}\n    {covers}"
            for answer, covers in request.remembers.items()
        ),
        f"To refuse:  {command} --answer {refusal}\n",
    ]
    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else 0
    lines[1] = folded(lines[1], columns)
    return "\n".join(lines)
