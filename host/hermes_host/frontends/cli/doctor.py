"""The command `doctor`, which prints the report that `frontends.doctor` makes."""

import json
import sys
import textwrap
from pathlib import Path

import click

from hermes_host.errors import ConfigError
from hermes_host.frontends import cli_common

_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


@click.command("doctor")
@click.option("--verify-sandbox", is_flag=True, help="Also try each promise in a real kernel.")
@cli_common.config_option
@cli_common.client_option
@cli_common.json_option
def command(verify_sandbox: bool, config: Path | None, client: str | None, as_json: bool) -> None:
    """Check the config, servers, sandbox and interpreter, and say what to change."""
    import asyncio

    from hermes_host.config.source import find_config
    from hermes_host.frontends import doctor

    path = config or find_config()
    try:
        sections = asyncio.run(doctor.examine(path, verifies_sandbox=verify_sandbox, client=client))
        status = cli_common.FAILED if any(section.status == "error" for section in sections) else 0
    except ConfigError as error:
        sections, status = [doctor.invalid_config(path, error)], cli_common.BAD_USAGE

    if as_json:
        report = {section.name: {"status": section.status, **section.facts} for section in sections}
        click.echo(json.dumps(report, indent=2))
    else:
        for section in sections:
            click.echo(f"{section.name}: {click.style(section.status, _COLOURS[section.status])}")
            click.echo(textwrap.indent(cli_common.printable("\n".join(section.lines)), "  "))
    sys.exit(status)
