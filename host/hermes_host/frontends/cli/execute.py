"""`hermes-kernel exec`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hermes_host.frontends.cli import common

if TYPE_CHECKING:
    from hermes_host import CellResult, Host


@click.command("exec")
@click.argument("code")
@click.option("--label", help="A few words on what the cell is for.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Less than the configured limit.")
@common.config_option
@common.json_option
def command(
    code: str, label: str | None, timeout: float | None, config: Path | None, as_json: bool
) -> None:
    """Run CODE as one cell. With -, read it from stdin."""
    if code == "-":
        try:
            code = sys.stdin.buffer.read().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise common.BadUsage(f"The code on stdin is not UTF-8: {error}") from None

    async def work(host: "Host") -> int:
        from hermes_host import Origin
        from hermes_host.frontends.terminal import Terminal

        session, terminal = await host.session(), Terminal()
        options: dict[str, Any] = {"timeout": timeout, "label": label, "origin": Origin("cli")}
        if as_json:
            result = await session.execute(code, approve=terminal.ask, **options)
            click.echo(_without_spill(result).to_json())
        else:
            events = session.stream(code, approve=terminal.ask, **options)
            result = await terminal.show(events)
            common.warn(result.warning)
        return {"success": 0, "timeout": common.TIMED_OUT}.get(result.status, common.FAILED)

    common.run_with_host(config, work)


def _without_spill(result: "CellResult") -> "CellResult":
    """The file ends with the session, which ends with this command."""
    if result.stdout_spill_path is None:
        return result
    advice = "exec keeps no stdout_spill_path. Run it without --json to get all the output."
    warning = "\n".join(filter(None, [result.warning, advice]))
    return replace(result, stdout_spill_path=None, warning=warning)
