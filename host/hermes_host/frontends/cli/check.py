"""The command `check`, which finds faults in a file without running it."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from hermes_host.frontends import cli_common

if TYPE_CHECKING:
    from hermes_host import Host


@click.command("check")
@click.argument("file", type=click.File("rb"))
@cli_common.config_option
@cli_common.client_option
@cli_common.json_option
def command(file: BinaryIO, config: Path | None, client: str | None, as_json: bool) -> None:
    """Check FILE's syntax, tool calls and types without running it. With -, read stdin."""
    from importlib.util import decode_source

    name = getattr(file, "name", "<stdin>")
    try:
        code = decode_source(file.read())
    except (SyntaxError, UnicodeDecodeError) as error:
        raise cli_common.BadUsage(f"{name} cannot be read as Python source: {error}") from None

    async def work(host: "Host") -> int:
        from hermes_host.checks.files import check_file

        context = host.context
        verdict = await check_file(code, context.catalog, context.shared.runtime)
        if as_json:
            rows = [asdict(finding) for finding in verdict.findings]
            click.echo(json.dumps({"ok": not rows, "level": verdict.level, "findings": rows}))
        else:
            for finding in verdict.findings:
                click.echo(cli_common.printable(f"{name}:{finding.line}: {finding.message}"))
            if not verdict.findings:
                click.echo(f"No faults found (check: {verdict.level}).")
        cli_common.warn(*verdict.warnings, *host.warnings())
        return cli_common.FAILED if verdict.findings else 0

    cli_common.run_with_host(config, work, client=client)
