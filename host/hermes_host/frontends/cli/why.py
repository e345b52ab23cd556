"""The command `why`, which explains what the gate would decide about a call."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hermes_host.frontends import cli_common

if TYPE_CHECKING:
    from hermes_host import Host


@click.command("why")
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", required=False)
@cli_common.config_option
@cli_common.client_option
@cli_common.json_option
def command(
    tool: str, arguments: str | None, config: Path | None, client: str | None, as_json: bool
) -> None:
    """Say whether a call of TOOL would be allowed, asked about or denied, and by which rule.

    JSON is an object with its arguments; with -, it is read from stdin. Nothing is sent.
    """
    given = None if arguments is None else _parse_arguments(arguments)

    async def work(host: "Host") -> int:
        found = await host.why(tool, given)
        reason = f" ({found.reason})" if found.reason else ""
        lines = [f"{found.verdict}{reason}: {found.detail}"]
        if found.rule:
            lines.append(f"Decided by {found.rule}")
        if found.rules:
            lines += ["Its rules:", *(f"  {rule}" for rule in found.rules)]
        click.echo(json.dumps(asdict(found)) if as_json else cli_common.printable("\n".join(lines)))
        cli_common.warn(*host.warnings())
        return 0

    cli_common.run_with_host(config, work, lazy=True, client=client)


def _parse_arguments(text: str) -> dict[str, Any]:
    example = """Give an object in single quotes, as in '{"path": "/srv/a.txt"}'."""
    try:
        given = json.loads(sys.stdin.buffer.read() if text == "-" else text)
    except (ValueError, RecursionError) as error:
        raise cli_common.BadUsage(f"The arguments are not JSON: {error}. {example}") from None
    if not isinstance(given, dict):
        raise cli_common.BadUsage(f"The arguments are not a JSON object. {example}")
    return given
