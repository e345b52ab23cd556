"""Runs `setup` and `doctor`'s check of it in this process, and reads what they have left."""

import asyncio
import json
import tomllib

import json5
from click.testing import CliRunner

from hermes_host import Host
from hermes_host.config.source import default_config_path
from hermes_host.frontends.cli import main
from hermes_host.frontends.setup.checkup import check_clients
from hermes_host.launchers.sandbox_spec import config_source


def setup(*words, typed=None, status=0):
    result = CliRunner().invoke(main, ["setup", *words], input=typed, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def checked(client):
    """What `doctor` reports of the client."""
    config = default_config_path()
    rows = check_clients(config, config_source(config).last_valid.follow)
    return next(row for row in rows if row["name"] == client)


def contents(home):
    paths = (path for path in home.rglob("*") if path.is_file() and ".local" not in path.parts)
    return {path: (path.read_bytes(), path.stat().st_mode) for path in paths}


def parsed(path):
    return (tomllib if path.suffix == ".toml" else json5).loads(path.read_text())


def put(path, data):
    """Write a JSON file, or replace some top-level keys of one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps((parsed(path) if path.exists() else {}) | data))


def served(client=None):
    """The servers that a host would have in the working folder."""
    return config_source(default_config_path(), client=client).last_valid.mcp_servers


def verdicts(*tools, client=None):
    async def ask():
        async with Host(default_config_path(), lazy=True, client=client) as host:
            return [(await host.why(tool)).verdict for tool in tools]

    return asyncio.run(ask())
