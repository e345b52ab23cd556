"""`hermes-kernel exec`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hermes_host.frontends.cli import common

if TYPE_CHECKING:
    from hermes_host import CellResult, Host, Session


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
        session = await host.session()
        if as_json:
            result = _without_spill(await session.execute(code, timeout=timeout, label=label))
            click.echo(result.to_json())
        else:
            result = await _run_aloud(session, code, timeout, label)
        return {"success": 0, "timeout": common.TIMED_OUT}.get(result.status, common.FAILED)

    common.run_with_host(config, work)


async def _run_aloud(
    session: "Session", code: str, timeout: float | None, label: str | None
) -> "CellResult":
    from hermes_host import Display, End, Output
    from hermes_kernel.text import clean

    async for event in session.stream(code, timeout=timeout, label=label):
        if isinstance(event, Output):
            click.echo(event.text, nl=False, err=event.stream == "stderr")
        elif isinstance(event, Display):
            click.echo(clean(event.text))
        elif isinstance(event, End):
            result = event.result
    if result.error:
        click.echo(result.error, err=True)
    common.warn(result.warning)
    return result


def _without_spill(result: "CellResult") -> "CellResult":
    """The file ends with the session, which ends with this command."""
    if result.stdout_spill_path is None:
        return result
    advice = "exec keeps no stdout_spill_path. Run it without --json to get all the output."
    warning = "\n".join(filter(None, [result.warning, advice]))
    return replace(result, stdout_spill_path=None, warning=warning)
