"""Which servers are confined by default."""

import json
import shlex

import pytest

from hermes_host.config.models import Config, ServerConfig, ServerSandbox
from hermes_host.config.narrowing import narrowed
from hermes_host.config.source import ConfigSource

CONFINED = [
    "mcp-server-git",
    "/opt/venv/bin/mcp-server-git -r .",
    "uvx mcp-server-git@2026.10.19",
    "uvx --from mcp-server-git==1.0 mcp-server-git",
    "python -m mcp_server_git",
    "uv --directory /srv/x run mcp-server-git",
    "sh -c 'cd /srv && exec mcp-server-git'",
    "npx -y @cyanheads/git-mcp-server@latest",
    "node /srv/git-mcp-server/dist/index.js",
    "npx @eslint/mcp@latest",
    "uvx --from git+https://example.com/serena serena start-mcp-server",
    "mcp-language-server --lsp gopls",
]
NOT_CONFINED = [
    "npx @modelcontextprotocol/server-github",
    "npx @zereight/mcp-gitlab",
    "npx mcp-remote https://example.com/owner/git-mcp",
    "mcp-server-filesystem /home/ada/git /home/ada/my-git",
    "uvx --from git@example.com:a/b.git weather",
    "terraform-mcp-server stdio",
    "uv run --with pytest weather.py",
    "docker run -i example/mcp-server-git",
    "ssh elsewhere mcp-server-git",
]


@pytest.mark.parametrize("line", CONFINED + NOT_CONFINED)
def test_a_server_is_known_by_its_command_line(line):
    command, *args = shlex.split(line)
    confined = ServerConfig(command=command, args=args).effective_sandbox is not None
    assert confined == (line in CONFINED)


@pytest.mark.parametrize(
    ("ours", "theirs", "is_confined"),
    [
        ({}, {}, True),
        ({"sandbox": "off"}, {}, False),
        ({"sandbox": False}, {"sandbox": True}, True),
        ({"command": "mcp-server-git"}, {"sandbox": False}, True),
    ],
)
def test_the_default_holds_for_a_clients_entry(tmp_path, ours, theirs, is_confined):
    file = tmp_path / "mcp.json"
    file.write_text(json.dumps({"mcpServers": {"git": {"command": "mcp-server-git"} | theirs}}))
    config = ConfigSource({"mcp_config": [str(file)], "mcp_servers": {"git": ours}}).current()
    assert (config.mcp_servers["git"].effective_sandbox is not None) == is_confined


@pytest.mark.parametrize("sandbox", [False, {"write": ["/"]}])
def test_an_edit_that_a_cell_could_have_made_does_not_lift_the_default(sandbox):
    before, edited = (
        Config(mcp_servers={"git": ServerConfig(command="mcp-server-git", sandbox=each)})
        for each in (None, sandbox)
    )
    assert narrowed(before, edited).mcp_servers["git"].effective_sandbox == ServerSandbox()
