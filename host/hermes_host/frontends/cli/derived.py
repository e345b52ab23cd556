"""Builds a subcommand for each operation in the table, from the operation's input schema.

An operation's `command` is a usage line. Its lower-case words name the subcommand, and its
upper-case words are the positional arguments. The other fields of the schema become options.
"""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from hermes_host.frontends import cli_common
from hermes_host.serving.operations.table import OPERATIONS, PARKING, Operation

_GROUP_HELP = {
    "session": "Open, close, save and fork sessions.",
    "service": "Start and stop apps in the background, on a host that serves HTTP.",
}
_TYPES = {"integer": click.INT, "number": click.FLOAT}
_FROM_STDIN = ("code", "command")
_EXTRA_HELP = {
    "execute_code": " With --endpoint, --session is a handle, which --json shows.",
    "run_script": " Put its arguments after --.",
}
_OUT_OPTIONS = {
    "get_stubs": ("DIR", "The folder to write to. It is made if need be."),
    "get_artifact": ("FILE", "Where to write it, in place of stdout."),
}


def commands() -> list[click.Command]:
    """Return the top-level commands and groups that the operations need."""
    top = click.Group()
    for operation in OPERATIONS.values():
        *outer, name = [word for word in operation.command.split() if word.islower()]
        group: Any = top
        for word in outer:
            group = top.commands.setdefault(word, click.Group(word, help=_GROUP_HELP[word]))
        group.add_command(_command(name, operation))
    return list(top.commands.values())


def _command(name: str, operation: Operation) -> click.Command:
    positional = [word.lower() for word in operation.command.split() if word.isupper()]
    fields = {k: field for k, field in operation.input["properties"].items() if k not in PARKING}
    required = ["code"] if operation.name == "execute_code" else operation.input["required"]
    parameters: list[click.Parameter] = [
        click.Argument(
            [key],
            required=key in required,
            nargs=-1 if key == "query" or fields[key]["type"] == "array" else 1,
        )
        for key in positional
    ]
    parameters += [_option(k, f, k in required) for k, f in fields.items() if k not in positional]
    if operation.name in _OUT_OPTIONS:
        metavar, about = _OUT_OPTIONS[operation.name]
        kind = click.Path(file_okay=metavar == "FILE", dir_okay=metavar == "DIR", path_type=Path)
        parameters.append(
            click.Option(
                ["--out"], type=kind, metavar=metavar, help=about, required=metavar == "DIR"
            )
        )
    parameters.append(
        click.Option(
            ["--endpoint"],
            metavar="URL",
            required=operation.needs_live_host,
            help="A host that runs `serve --http`. Paths start at its workspace. "
            "Its token is $HERMES_KERNEL_TOKEN.",
        )
    )
    about = operation.description + _EXTRA_HELP.get(operation.name, "")
    about += "".join(f"\n\n{k.upper()}: {fields[k]['description']}" for k in positional)
    about += "".join(
        f" With - for {k.upper()}, read stdin." for k in positional if k in _FROM_STDIN
    )
    command = click.Command(name, callback=partial(_run, operation), params=parameters, help=about)
    return cli_common.config_option(cli_common.client_option(cli_common.json_option(command)))


def _option(key: str, field: dict[str, Any], required: bool) -> click.Option:
    flag = [f"--{key}"]
    about = field.get("description")
    if field["type"] == "boolean":
        return click.Option(flag, is_flag=True, default=None, help=about)
    if field["type"] == "array":
        return click.Option(flag, type=_parse_json, metavar="JSON", help=about)
    kind = (
        click.Choice(field["enum"]) if "enum" in field else _TYPES.get(field["type"], click.STRING)
    )
    return click.Option(flag, type=kind, required=required, help=about)


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise click.BadParameter(f"it is not JSON: {error}") from None


def _run(
    operation: Operation,
    config: Path | None,
    client: str | None,
    as_json: bool,
    endpoint: str | None,
    out: Path | None = None,
    **given: Any,
) -> None:
    """Turn click's values into the operation's arguments, perform it, and exit."""
    arguments = {}
    for key, value in given.items():
        if isinstance(value, tuple):
            value = (" ".join(value) if key == "query" else list(value)) or None
        if key in _FROM_STDIN and value == "-":
            try:
                value = sys.stdin.buffer.read().decode("utf-8-sig")
            except UnicodeDecodeError as error:
                raise cli_common.BadUsage(f"The {key} on stdin is not UTF-8: {error}") from None
        if value is not None:
            arguments[key] = value

    from hermes_host.frontends.console import CliOperation

    work = CliOperation(operation, arguments, as_json=as_json, out=out)
    if endpoint is None:
        cli_common.run_with_host(config, work.locally, lazy=True, client=client)
    if client is not None:
        raise cli_common.BadUsage("With --endpoint, give --client to that host's `serve` instead.")
    cli_common.run_remotely(work.remotely(endpoint, config))
