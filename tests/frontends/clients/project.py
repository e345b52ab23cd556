"""A user's project, and a client that has git's server and a fetch tool."""

import json
import sys
from pathlib import Path

from tests.frontends.clients.running import GEMINIS_LOGIN
from tests.sandbox.stage import git, write
from tests.servers.handle import RawServer

TOKEN = "tok-5d41402abc4b2a76"
FETCH = {
    "name": "fetch",
    "inputSchema": {"type": "object", "properties": {"url": {"type": "string", "format": "uri"}}},
    "annotations": {"readOnlyHint": True},
}


def make_project(home):
    project = home / "project"
    write(home / ".gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n")
    write(project / "prices.py", "RATE = 2\n\ndef price(n):\n    return n * RATE\n")
    write(project / "deploy/production.yaml", "replicas: 3\n")
    write(project / ".gitignore", ".env\n")
    write(project / ".env", f"TOKEN={TOKEN}\n")
    rules = {"permissions": {"deny": ["Read(./.env)", "Edit(./deploy/**)"]}}
    write(project / ".claude/settings.json", json.dumps(rules))
    git(project, "init", "-b", "main")
    git(project, "add", ".")
    git(project, "commit", "-m", "Add the prices")
    return project


def give_servers(home, client):
    """Returns the fetch server, which records its calls and fetches nothing."""
    web = RawServer(home.parent / "web", tools=[FETCH])
    program = str(Path(sys.executable).with_name("mcp-server-git"))
    servers = {"git": {"command": program, "args": []}, "web": web.entry}
    if client == "codex":
        tables = (
            f"[mcp_servers.{name}]\ncommand = {json.dumps(entry['command'])}\n"
            f"args = {json.dumps(entry['args'])}\n"
            for name, entry in servers.items()
        )
        write(home / ".codex/config.toml", "\n".join(tables))
    elif client == "gemini":
        write(home / ".gemini/settings.json", json.dumps({"mcpServers": servers} | GEMINIS_LOGIN))
        write(home / ".gemini/trustedFolders.json", json.dumps({str(home): "TRUST_FOLDER"}))
    else:
        write(home / ".claude.json", json.dumps({"mcpServers": servers}))
    return web
